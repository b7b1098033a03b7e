/* Acknowledging groups: a row stays with one member until that member says that it is done.
 *
 * The group's bit in a row's stamp (cursor.h) means "done", so writers wait for that. Who has a row
 * meanwhile is in a word for each position: (lap + 1) << 8 | member. The lap makes the word mean
 * nothing once its row has gone, so a member cannot hold up the row that comes next.
 *
 *   K1 a member loads the word (acquire), and then the stamp
 *   K2 if the row is there, not done and with nobody, it swaps its own number into the word
 *   K3 to acknowledge, it sets the bit, and then takes its number out     (release)
 *   K4 to give a row back, it makes the word RETURNED, and then raises `returned`     (release)
 *   K5 a member that loads a new `returned` (acquire) looks for such words, since it may have
 *      passed those rows
 *
 * A member's number is a seat, held by a lock. Whoever gets the lock of a dead member does K4 for
 * it.
 */
#ifndef SR_ACKS_H
#define SR_ACKS_H

#include "protocol.h"

#define SR_RETURNED 255 /* in place of a member's number, which is from 1 to SR_ACK_MEMBERS */

typedef struct {
    sr_ack_group *group; /* NULL for a reader that does not acknowledge */
    unsigned seat;       /* the group's */
    unsigned number;
} sr_member;

/* Whether the row is held, not done, and with no member. */
bool sr_is_on_offer(const sr_ring *ring, sr_member member, int64_t id);
/* K1 and K2. */
bool sr_take_offered(const sr_ring *ring, sr_member member, int64_t id);
/* K3. Sets `done` for the rows that were with this member. */
void sr_acknowledge(const sr_ring *ring, sr_member member, const int64_t *ids, uint8_t *done,
                    size_t count);

/* K4, for these rows or for all that the member has. Each can be repeated. */
void sr_give_back(const sr_ring *ring, sr_member member, const int64_t *ids, size_t count);
void sr_give_back_all(const sr_ring *ring, sr_member member);

/* K5. */
static inline int64_t sr_times_returned(sr_member member) {
    return sr_load(&member.group->returned, acquire);
}
/* Counts the rows that bear the member's number, which may be SR_RETURNED. Lists up to `room`. */
size_t sr_list_owned(const sr_ring *ring, sr_member member, int64_t *ids, size_t room);
/* Adds to `counts`, which has 256 entries, the rows that bear each number. */
void sr_count_owned(const sr_ring *ring, sr_member anyone, int64_t *counts);

#endif
