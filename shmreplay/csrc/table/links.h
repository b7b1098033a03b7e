/* Walking along a stream. Ids rise along it, so every walk ends. */
#ifndef SR_LINKS_H
#define SR_LINKS_H

#include "bytes.h"
#include "stacks.h"

/* A row's place in its stream, as it was at one moment. */
typedef struct {
    const sr_record *row;
    int64_t id, next;
    uint32_t back;
} sr_place;

/* The `next` of a table's row after which its episode was ended. */
static inline int64_t sr_marked_end(int64_t id) { return ~(id | INT64_C(1) << 60); }

/* Like W7, it names the id, so it cannot land on a later row. */
static inline void sr_mark_end(const sr_ring *ring, int64_t id) {
    _Atomic int64_t *at = &sr_record_of(ring, id)->next;
    int64_t next = atomic_load(at);
    if (sr_is_open_link(ring, id, next)) sr_swap(at, &next, sr_marked_end(id));
}

/* False unless row `id` and its frames are held. */
static SR_INLINE bool sr_visit(const sr_ring *ring, const sr_record *row, int64_t id,
                               sr_place *place) {
    if (!sr_is_row(ring, row, id)) return false;
    SR_PAUSE("link.visiting");
    *place = (sr_place){row, id, sr_load(&row->next, acquire) /* L1 */, row->back};
    return (!ring->stack || sr_frames_held(ring, row, id)) && sr_unchanged(row, id);
}

static SR_INLINE bool sr_leads_back(uint32_t back, bool across, int64_t gap) {
    return sr_reach(back, across) == gap; /* L2 */
}

/* These two stop at an episode's ends, unless they may go `across`. */
static SR_INLINE bool sr_forward(const sr_ring *ring, sr_place *place, bool across) {
    sr_place target;
    if (place->next <= place->id || place->next > SR_MAX_ID) return false;
    SR_PAUSE("link.following");
    const sr_record *row = sr_record_from(ring, place->row, place->next - place->id);
    if (!sr_visit(ring, row, place->next, &target)) return false;
    if (!sr_leads_back(target.back, across, place->next - place->id)) return false;
    *place = target;
    return true;
}

static inline bool sr_backward(const sr_ring *ring, sr_place *place, bool across) {
    sr_place target;
    int64_t id = place->id - sr_reach(place->back, across);
    if (id == place->id) return false;
    if (!sr_visit(ring, sr_record_from(ring, place->row, id - place->id), id, &target))
        return false;
    *place = target;
    return true;
}

/* Whether the position holds a row that can be read, and which. */
static inline bool sr_visit_position(const sr_ring *ring, size_t position, sr_place *place) {
    const sr_record *row = sr_record_at(ring, position);
    return sr_visit(ring, row, sr_id(sr_load(&row->stamp, relaxed)), place);
}

/* Lists the rows below `head`, each run of linked ones together, in as many calls as it takes. */
typedef struct {
    int64_t head;
    uint8_t *listed; /* a bit for each position */
    int64_t *ids;
    int64_t *times; /* -1 within a run; at its start 0 if that starts an episode, or else 1 */
    size_t count, room;
} sr_runs;

/* Goes on after row `last`, then from each start that is not listed yet, until there is no room.
 * Returns how many of the starts it has dealt with. */
size_t sr_list_runs(const sr_ring *ring, sr_runs *runs, int64_t last, const int64_t *starts,
                    size_t start_count);

#endif
