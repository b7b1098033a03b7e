/* Walking along a stream. Ids rise along it, so every walk ends. */
#ifndef SR_LINKS_H
#define SR_LINKS_H

#include "bytes.h"
#include "frames.h"

/* The header of a step, as it was at one moment. */
typedef struct {
    const sr_row *row;
    int64_t id, next;
    uint32_t back;
    float reward;
    bool terminated, truncated;
} sr_step;

/* False unless step `id` and its frames are held. */
static SR_INLINE bool sr_visit(const sr_ring *ring, const sr_row *row, int64_t id, sr_step *step) {
    if (!sr_is_step(row, id)) return false;
    SR_PAUSE("link.visiting");
    *step = (sr_step){row,
                      id,
                      sr_load(&row->next, acquire),
                      /* L1 */ row->back,
                      row->reward,
                      row->terminated,
                      row->truncated};
    return (!ring->stack || sr_frames_held(ring, row, id)) && sr_unchanged(row, id);
}

static SR_INLINE bool sr_forward(const sr_ring *ring, sr_step *step) {
    sr_step target;
    if (step->next <= step->id || step->next > SR_MAX_ID) return false;
    SR_PAUSE("link.following");
    const sr_row *row = sr_row_from(ring, step->row, step->next - step->id);
    if (!sr_visit(ring, row, step->next, &target)) return false;
    if (target.back != step->next - step->id) return false; /* L2 */
    *step = target;
    return true;
}

static inline bool sr_backward(const sr_ring *ring, sr_step *step) {
    sr_step target;
    int64_t id = step->id - step->back;
    if (!step->back || step->back == SR_FAR) return false;
    if (!sr_visit(ring, sr_row_from(ring, step->row, id - step->id), id, &target)) return false;
    *step = target;
    return true;
}

/* Whether the position holds a step that can be read, and which. */
static inline bool sr_visit_position(const sr_ring *ring, size_t position, sr_step *step) {
    const sr_row *row = sr_row_at(ring, position);
    return sr_visit(ring, row, sr_id(sr_load(&row->stamp, relaxed)), step);
}

/* Lists steps that end an episode: among `tries` random positions, or with 0 tries among all. */
size_t sr_episode_ends(const sr_ring *ring, uint64_t *random, size_t tries, int64_t *ids,
                       size_t most);
/* The length of the episode that ends at `last`, or 0 unless it is held whole. Its ids, if there is
 * room for them, end at ids[room - 1]. */
size_t sr_trace_episode(const sr_ring *ring, int64_t last, int64_t *ids, size_t room);
/* The last held step of the episode from `id` on, or with `random` any of them; -1 if it is gone.
 * Adds the steps that it passed to `walked`. */
int64_t sr_later_step(const sr_ring *ring, int64_t id, uint64_t *random, size_t *walked);

/* Lists the steps below `head`, each run of linked ones together, in as many calls as it takes. */
typedef struct {
    int64_t head;
    uint8_t *listed; /* a bit for each position */
    int64_t *ids;
    int64_t *times; /* -1 within a run; at its start 0 if that starts an episode, or else 1 */
    size_t count, room;
} sr_runs;

/* Goes on after step `last`, then from each start that is not listed yet, until there is no room.
 * Returns how many of the starts it has dealt with. */
size_t sr_list_runs(const sr_ring *ring, sr_runs *runs, int64_t last, const int64_t *starts,
                    size_t start_count);

#endif
