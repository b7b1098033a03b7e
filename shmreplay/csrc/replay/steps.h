/* Adding an env's steps: which of them continue an episode, and which frames they share. */
#ifndef SR_STEPS_H
#define SR_STEPS_H

#include "../table/write.h"
#include "continuity.h"
#include "roles.h"

/* Further values of a stream's word. */
#define SR_STREAM_RESETTING (-4) /* the next row is known to be a reset, and no step */
#define SR_STREAM_OVER (-5)
#define SR_STREAM_ENDED(id) (SR_STREAM_OVER - (id)) /* step `id` ended an episode; self-inverse */
/* Flags that are added to that id. */
#define SR_STREAM_DOUBT (INT64_C(1) << 60)   /* the caller has said that it reset the env by hand */
#define SR_STREAM_RESET (INT64_C(1) << 59)   /* the reset is over: the next row is a step */
#define SR_STREAM_DUE (INT64_C(1) << 58)     /* the next row is known to be the reset */
#define SR_STREAM_SEVERED (INT64_C(1) << 57) /* the next episode is not linked to this one */

typedef struct {
    sr_writer base;
    sr_roles roles;
    bool by_flags;       /* a step continues an open episode whatever its obs */
    size_t index;        /* of the step being written, in the columns */
    const char **stacks; /* per stacked field: its frames, one after the other */
    char *scratch;       /* room for the stacks that need splitting */
    int64_t frame_records;
    int64_t matched, mismatched; /* steps whose obs was, and was not, the last next_obs */
} sr_step_writer;

/* For a writer whose base is open. */
sr_status sr_steps_open(sr_step_writer *writer, const sr_roles *roles, bool by_flags);
void sr_steps_free(sr_step_writer *writer);

/* Adds row `index` of the columns to a stream. */
sr_status sr_write_step(sr_step_writer *writer, size_t index, int64_t *stream, float mass);

/* Compares the obs of row `index` with the next_obs of step `id`. */
sr_comparison sr_compare(sr_step_writer *writer, size_t index, int64_t id);

static inline bool sr_ends_episode(const sr_step_writer *writer, size_t index) {
    char *const *columns = writer->base.columns;
    return columns[writer->roles.terminated][index] | columns[writer->roles.truncated][index];
}

#endif
