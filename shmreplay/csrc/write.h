/* Adding steps to streams: fields, links and shared frames. */
#ifndef SR_WRITE_H
#define SR_WRITE_H

#include "claim.h"

/* A stream is one word: the id of its last step while an episode is open, or one of these. */
#define SR_STREAM_START (-1)               /* the next step starts an episode */
#define SR_STREAM_CUT (-2)                 /* it continues one whose earlier steps are not here */
#define SR_STREAM_ENDED(id) (-3 - (id))    /* step `id` ended an episode; its own inverse */
#define SR_STREAM_DOUBT (INT64_C(1) << 60) /* added to that id: the env may have been reset since  \
                                            */

typedef struct {
    sr_claimer claimer;
    char *const *columns; /* with `index`, the step being written */
    size_t index;
    const char **stacks; /* per stacked field: its frames, one after the other */
    char *scratch;       /* room for the stacks that need splitting */
    int64_t steps, records;
} sr_writer;

sr_status sr_writer_open(sr_writer *writer, const sr_ring *ring, size_t slot);
void sr_writer_free(sr_writer *writer);

/* Adds row `index` of the columns, one column to a field. */
sr_status sr_write(sr_writer *writer, char *const *columns, size_t index, int64_t *stream,
                   float mass);

/* For a stream whose episode has ended, in next-step autoreset mode: is this row the reset? */
bool sr_is_reset(sr_writer *writer, char *const *columns, size_t index, int64_t stream);

#endif
