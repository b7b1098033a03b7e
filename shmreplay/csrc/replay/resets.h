/* Telling the row in which a next-step vector env only resets from a real step. */
#ifndef SR_RESETS_H
#define SR_RESETS_H

#include "steps.h"

/* What a writer has seen of its env's resets. Envs give them a reward of 0, but callers shift it.
 */
typedef struct {
    bool seen;
    double reward;
} sr_resets;

/* Whether row `index` is the reset of a stream whose episode has ended. */
bool sr_is_reset(sr_resets *resets, sr_step_writer *writer, size_t index, int64_t stream);

#endif
