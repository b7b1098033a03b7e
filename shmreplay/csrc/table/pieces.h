/* Pieces: unbroken runs of the held rows of one episode.
 *
 * Two rows are in one piece if each links to the other. So all the calls here agree on a row whose
 * writer was killed between its commit and its link. */
#ifndef SR_PIECES_H
#define SR_PIECES_H

#include "protocol.h"

/* The fields of an env's steps. For a table they are NULL, and its ends are marked in `next`. */
typedef struct {
    const sr_field *terminated, *truncated, *reward;
} sr_step_fields;

enum { SR_FROM_START = 1, SR_MARKED_END = 2, SR_TERMINATED = 4, SR_TRUNCATED = 8 };

/* A piece, or a part of one. The parts of a piece name each other in `before` and `after`. */
typedef struct {
    int64_t first, last, before, after, length, flags;
} sr_episode_part;

/* It starts as zeros, and its caller frees both arrays. */
typedef struct {
    sr_episode_part *parts;
    double *totals; /* for each part, the sum of each element of the reward */
    size_t count, room;
} sr_part_list;

/* One pass over the records. It splits a piece only where its rows lie far apart, or out of order.
 * False if there is no memory. */
bool sr_list_parts(const sr_ring *ring, const sr_step_fields *fields, sr_part_list *list);

/* The ids of the piece that has the row, from malloc. NULL if there is no memory. */
int64_t *sr_piece_ids(const sr_ring *ring, int64_t id, size_t *count);

typedef struct {
    const int64_t *offsets; /* in rising order */
    const int64_t *columns; /* where each one's result goes */
    size_t count;
    bool repeat_edge;
} sr_offsets;

/* For each id, the ids at those offsets in its piece, or -1. */
void sr_nearby(const sr_ring *ring, const sr_step_fields *fields, const sr_offsets *wanted,
               const int64_t *ids, size_t count, int64_t *found);

#endif
