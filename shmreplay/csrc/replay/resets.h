/* Telling the row in which a next-step vector env only resets from a real step. */
#ifndef SR_RESETS_H
#define SR_RESETS_H

#include "steps.h"

/* What a writer has seen of its env's resets. Envs give them a reward of 0, but callers shift it.
 */
typedef struct {
    char expected; /* the env resets in the step after an episode's end */
    bool seen;
    double reward;
} sr_resets;

/* Whether row `index` is the reset of a stream whose episode has ended. */
bool sr_is_reset(sr_resets *resets, sr_step_writer *writer, size_t index, int64_t stream);

/* The stream's word once its reset row has been left out. */
static inline int64_t sr_after_reset(int64_t stream) {
    int64_t last = SR_STREAM_ENDED(stream);
    if (last < 0 || last & SR_STREAM_DOUBT) return SR_STREAM_START;
    return SR_STREAM_ENDED((last & ~SR_STREAM_DUE) | SR_STREAM_RESET);
}

#endif
