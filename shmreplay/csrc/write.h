/* Adding steps to streams: fields, links and shared frames. */
#ifndef SR_WRITE_H
#define SR_WRITE_H

#include "claim.h"

/* A stream is one word: the id of its last step while an episode is open, or one of these. */
#define SR_STREAM_START (-1)     /* the next step starts an episode */
#define SR_STREAM_CUT (-2)       /* it continues one whose earlier steps are not here */
#define SR_STREAM_GAP (-3)       /* the same, after steps were skipped: a broken link */
#define SR_STREAM_RESETTING (-4) /* the next row is known to be a reset, and no step */
#define SR_STREAM_OVER (-5)
#define SR_STREAM_ENDED(id) (SR_STREAM_OVER - (id)) /* step `id` ended an episode; self-inverse */
/* Added to that id once the caller has said that it reset the env by hand. */
#define SR_STREAM_DOUBT (INT64_C(1) << 60)

typedef struct {
    sr_claimer claimer;
    char *const *columns; /* with `index`, the step being written */
    size_t index;
    const char **stacks; /* per stacked field: its frames, one after the other */
    char *scratch;       /* room for the stacks that need splitting */
    bool by_flags;       /* a step continues an open episode whatever its obs */
    int64_t steps, records;
    int64_t matched, mismatched; /* steps whose obs was, and was not, the last next_obs */
    int64_t gaps;
} sr_writer;

sr_status sr_writer_open(sr_writer *writer, const sr_ring *ring, size_t slot);
void sr_writer_free(sr_writer *writer);

/* Adds row `index` of the columns, one column to a field. */
sr_status sr_write(sr_writer *writer, char *const *columns, size_t index, int64_t *stream,
                   float mass);

typedef enum { SR_SAME, SR_DIFFERENT, SR_OVERWRITTEN } sr_comparison;
/* Compares the obs of row `index` with the next_obs of step `id`. */
sr_comparison sr_compare(sr_writer *writer, char *const *columns, size_t index, int64_t id);

/* Whether row `index` is terminated or truncated. */
static inline bool sr_ends_episode(const sr_ring *ring, char *const *columns, size_t index) {
    char *const *flags = &columns[ring->next_obs + ring->obs_count];
    return flags[0][index] | flags[1][index];
}

#endif
