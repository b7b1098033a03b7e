/* What a group of cursors has taken, and what of that has reached no caller yet.
 *
 * A member takes a row by setting the group's bit in its stamp (cursor.h). It may then keep the row
 * for a long time, while its `take` waits for more. A checkpoint must not count such a row as
 * taken, or no caller would ever get it. So each group has a second bit for each position, which a
 * member sets once it has taken the row there, and clears as it hands the row to its caller.
 *
 * Only checkpoints read these bits, and only for rows that the group has taken. So a bit that is
 * left over from an earlier row does no harm: whoever takes the next one sets it and clears it. */
#ifndef SR_GROUPS_H
#define SR_GROUPS_H

#include "cursor.h"

/* sr_read_next, for a member of the seat's group. It counts the rows as taken and undelivered. */
size_t sr_take_for_group(const sr_ring *ring, const sr_request *request, unsigned seat,
                         const int64_t *ids, size_t count, size_t *index, size_t stop);

/* For the member that has taken these rows. */
void sr_set_undelivered(const sr_ring *ring, unsigned seat, const int64_t *ids, size_t count,
                        bool undelivered);

/* For a member that closes with so many rows undelivered. The group counts them as missed. */
void sr_drop_undelivered(const sr_ring *ring, unsigned seat, int64_t count);

/* Those of these seats' bits whose row at the position has reached a caller. */
uint8_t sr_delivered(const sr_ring *ring, size_t position, uint8_t seats);

#endif
