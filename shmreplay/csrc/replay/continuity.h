/* When a step continues its stream's episode. The ring's writers and the recorder both ask here. */
#ifndef SR_CONTINUITY_H
#define SR_CONTINUITY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How a step's obs compares with the next_obs of the step before it, in an episode that has not
 * ended. SR_UNKNOWN: there is no such step, or it has been overwritten. */
typedef enum { SR_SAME, SR_DIFFERENT, SR_UNKNOWN } sr_comparison;

/* `by_flags` is a writer's link="flags". */
static inline bool sr_continues(sr_comparison found, bool by_flags) {
    return found == SR_SAME || (found == SR_DIFFERENT && by_flags);
}

/* Where a stream has got to, in a recording. */
typedef struct {
    int64_t episode, t; /* those of its next step; `t` is -1 if no episode is open */
    int64_t by_flags;
} sr_stream_place;

typedef struct {
    const int64_t *streams; /* each step's, as an index into the places */
    const uint8_t *same,
        *ended;                /* whether its obs is the last next_obs, and whether it has a flag */
    int64_t *episodes, *times; /* the result */
    size_t count;
} sr_steps_to_number;

/* Gives each step its episode and its place in that. New episodes are numbered from `episode` on,
 * and one that the first step begins starts at `first_t`. Returns the next free number. */
int64_t sr_number_steps(const sr_steps_to_number *steps, sr_stream_place *places, int64_t episode,
                        int64_t first_t);

#endif
