/* Owning a record: ids, claims, commits, and cleaning up after a dead owner. */
#ifndef SR_CLAIM_H
#define SR_CLAIM_H

#include "protocol.h"

typedef enum {
    SR_OK,
    SR_BLOCKED,
    SR_CORRUPT,
    SR_EMPTY,
    SR_NO_MEMORY,
    SR_NOT_KEPT,
    SR_IN_FLUX,
    SR_SPOILED
} sr_status;

typedef struct sr_lowest_list sr_lowest_list; /* see lowest.c */

/* A writer's private state. */
typedef struct {
    const sr_ring *ring;
    sr_slot *slot;
    sr_subtotals *subtotals; /* the slot's, or NULL */
    sr_change_log *log;      /* the same */
    int64_t next, end;       /* ids reserved and not yet used */
    int64_t lap_start;       /* an id at position 0 */
    int64_t floor;           /* as its slot has it */
    int64_t uncredited;      /* rows above that floor of which the limiter has not heard */
    size_t wanted;           /* rows left in this call */
    unsigned crowded;        /* reservations for which to go on taking runs */
    bool exact;              /* it takes no runs, so that it leaves no gaps between ids */
    size_t unsummed;         /* 1 + a leaf whose change it has yet to note, or 0 */
    uint64_t random;         /* for an eviction rule */
    int64_t id;              /* the record that it owns between claim and commit */
    size_t position;
    sr_record *row;
    uint64_t rank;          /* of the row being added, if the ring has ranks */
    sr_lowest_list *lowest; /* from malloc, for the length of one call */
} sr_claimer;

/* sr_position, without its division for ids of the lap that the writer is on. */
static inline size_t sr_near_position(const sr_claimer *claimer, int64_t id) {
    size_t position = (uint64_t)id - (uint64_t)claimer->lap_start;
    return position < (size_t)claimer->ring->capacity ? position : sr_position(claimer->ring, id);
}

/* Takes over a slot, whose lock the caller holds. */
void sr_claimer_open(sr_claimer *claimer, const sr_ring *ring, size_t slot);
/* Every stretch of adds lies between these two. */
void sr_begin(sr_claimer *claimer);
void sr_end(sr_claimer *claimer);
/* After the last stretch of a call. */
void sr_end_call(sr_claimer *claimer);

/* SR_BLOCKED: a lossless cursor has not read the row that is in the way. SR_NOT_KEPT: the row
 * has been counted, and the eviction rule has no place for it. */
sr_status sr_claim(sr_claimer *claimer, unsigned state);
bool sr_still_blocked(const sr_claimer *claimer);
/* SR_SPOILED: it has lost blocks, and has been abandoned. */
sr_status sr_commit(sr_claimer *claimer, unsigned state, float mass);
/* Leaves the claimed record VOID. */
void sr_abandon(sr_claimer *claimer);
/* Whether the stamp is that of a row which a lossless cursor has yet to read. */
bool sr_is_unread(const sr_ring *ring, uint64_t stamp);

/* For other ways of choosing an id. The first follows a new floor, the second is W1 to W3 over the
 * stamp `old`, and the third counts a row as added and evicted at once. */
void sr_heed_floor(sr_claimer *claimer);
bool sr_own(sr_claimer *claimer, int64_t id, size_t position, uint64_t old, unsigned state);
void sr_count_unkept(sr_claimer *claimer);

/* Settles whatever the slot's last holder left undone. The caller holds the slot's lock. */
void sr_recover(const sr_ring *ring, size_t slot);

#endif
