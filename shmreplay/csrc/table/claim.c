#include "claim.h"

#include <stdlib.h>

#include "bytes.h"
#include "eviction.h"
#include "floor.h"
#include "removal.h"
#include "removers.h"
#include "disk.h"

#define LONGEST_RUN 64
#define AHEAD 16 /* rows prefetched; among other writers, only within one's own run */
#define RUN_BYTES 16384
#define CROWDED_RESERVATIONS 256
#define MOST_SKIPS (1 << 24) /* far more than all writers together can keep busy */

static int64_t clamp(int64_t value, int64_t most) {
    value = value > most ? most : value;
    return value < 1 ? 1 : value;
}

static SR_INLINE void prefetch(const sr_ring *ring, size_t position) {
    if (position < (size_t)ring->capacity && ring->stride <= 512)
        sr_prefetch_to_write(sr_record_at(ring, position), ring->stride);
}

/* A run lies among other writers' runs, so the processor does not see it coming. */
static SR_INLINE void prefetch_run(const sr_ring *ring, size_t first, size_t count) {
    size_t end = first + count < (size_t)ring->capacity ? first + count : (size_t)ring->capacity;
    for (size_t t = 0; t < ring->tree_count; t++)
        for (size_t position = first; position < end; position += 8)
            sr_prefetch_line_to_write((const void *)&ring->trees[t].levels[0][position]);
    for (size_t position = first; position < end && position < first + AHEAD; position++)
        prefetch(ring, position);
}

void sr_claimer_open(sr_claimer *claimer, const sr_ring *ring, size_t slot) {
    *claimer = (sr_claimer){.ring = ring, .slot = &ring->slots[slot], .lap_start = ring->origin};
    claimer->floor = sr_load(&claimer->slot->floor, relaxed);
    claimer->log = sr_open_log(ring, slot);
    if (ring->subtotals) claimer->subtotals = &ring->subtotals[slot];
    uint32_t used = atomic_load(&ring->control->slots_used);
    while (used <= slot && !sr_swap(&ring->control->slots_used, &used, (uint32_t)slot + 1)) {}
    /* Go on with the last holder's ids if they are still the newest; claims skip the used ones. */
    int64_t start = sr_load(&claimer->slot->run_start, relaxed), head = sr_head(ring);
    if (head == sr_load(&claimer->slot->run_end, relaxed) && start >= 0 && start < head &&
        head - start <= LONGEST_RUN) {
        claimer->next = start;
        claimer->end = head;
    }
}

static void reset_subtotals(sr_subtotals *own, int64_t floor) {
    for (size_t i = 0; i < SR_SUBTOTALS; i++) sr_store(&own->counts[i], 0, relaxed);
    sr_store(&own->floor, floor, release); /* B4 */
}

/* Drops the ids below a new floor, and has the slot count its held rows from zero. */
void sr_heed_floor(sr_claimer *claimer) {
    sr_slot *slot = claimer->slot;
    int64_t floor = sr_floor(claimer->ring);
    if (claimer->next < floor) claimer->next = claimer->end;
    if (floor == claimer->floor) return;
    claimer->uncredited = 0;
    uint64_t held =
        (uint64_t)sr_load(&slot->count, relaxed) - (uint64_t)sr_load(&slot->evicted, relaxed);
    sr_store(&slot->cleared, (int64_t)held, release);
    if (claimer->subtotals) reset_subtotals(claimer->subtotals, floor);
    SR_PAUSE("add.heeding");
    sr_store(&slot->floor, claimer->floor = floor, release);
}

/* Takes the ids that the call needs. A writer that has just collided with another on the head
 * takes a short run instead, so that they stop trading its cache line. Not on the first lap,
 * or the first after a clear: an id that goes unused there would leave a position empty. */
static void reserve(sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    int64_t seen = sr_head(ring);
    int64_t count = clamp((int64_t)claimer->wanted, clamp(ring->capacity / 16, LONGEST_RUN));
    if (claimer->crowded)
        claimer->crowded -= seen == claimer->end && claimer->crowded > 16 ? 16 : 1;
    if (claimer->crowded && !claimer->exact && sr_live_span(ring).count == (size_t)ring->capacity) {
        int64_t run = clamp(ring->capacity / 256, clamp(RUN_BYTES / ring->stride, LONGEST_RUN));
        if (run > count) count = run;
    }
    int64_t first;
    sr_store(&claimer->slot->run_end, SR_RUN_OPEN, release); /* A1 */
    while ((first = atomic_fetch_add(&ring->control->head, count)) & SR_CLEARING)
        sr_finish_clear(ring);
    first &= SR_ID_BITS;
    if (ring->has_census) SR_PAUSE("add.reserving");
    if (first != seen) claimer->crowded = CROWDED_RESERVATIONS;
    claimer->next = first;
    claimer->end = first + count;
    sr_store(&claimer->slot->run_start, first, release);
    sr_store(&claimer->slot->run_end, first + count, release);
    if (claimer->crowded) prefetch_run(ring, sr_near_position(claimer, first), (size_t)count);
    if (ring->on_disk) sr_expect_records(ring, sr_position(ring, first), (size_t)count);
    SR_PAUSE("add.reserved");
    sr_heed_floor(claimer);
}

/* Rows written under very old ids would be evicted early. Dropping the ids leaves older rows in
 * place for another lap, so that is done only a few times a lap. A writer that waits for a
 * lossless cursor keeps its place. */
void sr_begin(sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    if (claimer->next == claimer->end) return;
    sr_heed_floor(claimer);
    if (claimer->next < claimer->end && sr_head(ring) - claimer->end > ring->capacity / 4 &&
        !(uint8_t)sr_load(&ring->control->lossless, relaxed)) {
        claimer->next = claimer->end;
        claimer->crowded = 0;
    }
}

void sr_end(sr_claimer *claimer) {
    if (!claimer->unsummed) return;
    sr_note_change(claimer->ring, claimer->log, claimer->unsummed - 1);
    claimer->unsummed = 0;
}

void sr_end_call(sr_claimer *claimer) {
    if (!claimer->lowest) return;
    free(claimer->lowest);
    claimer->lowest = NULL;
}

bool sr_is_unread(const sr_ring *ring, uint64_t stamp) {
    return sr_state(stamp) == SR_ROW &&
           (uint8_t)(atomic_load(&ring->control->lossless) & ~(stamp >> 2)) &&
           sr_id(stamp) >= sr_floor(ring);
}

bool sr_still_blocked(const sr_claimer *claimer) {
    int64_t in_the_way = sr_load(&claimer->slot->in_the_way, relaxed);
    if (in_the_way > 0) {
        uint64_t owner = sr_load(&sr_record_of(claimer->ring, in_the_way - 1)->stamp, acquire);
        return sr_id(owner) == in_the_way - 1 && sr_is_unread(claimer->ring, owner);
    }
    uint64_t stamp = sr_load(&sr_record_of(claimer->ring, claimer->next)->stamp, acquire);
    return sr_id(stamp) < claimer->next && sr_is_unread(claimer->ring, stamp);
}

/* W1. Release stores keep the notes in program order for whoever finds them after our death. */
static void note(const sr_claimer *claimer, int64_t id, unsigned state, uint64_t old) {
    sr_slot *slot = claimer->slot;
    bool evicts = sr_state(old) == SR_ROW && sr_id(old) >= claimer->floor;
    sr_store(&slot->claimed, 0, release);
    sr_store(&slot->noted, id + 1, release);
    uint64_t count = (uint64_t)sr_load(&slot->count, relaxed) + (state == SR_ROW);
    uint64_t evicted = (uint64_t)sr_load(&slot->evicted, relaxed) + evicts;
    sr_store(&slot->count_after, (int64_t)count, release);
    sr_store(&slot->evicted_after, (int64_t)evicted, release);
}

bool sr_own(sr_claimer *claimer, int64_t id, size_t position, uint64_t old, unsigned state) {
    const sr_ring *ring = claimer->ring;
    sr_record *row = sr_record_at(ring, position);
    if (sr_is_uncounted(old)) {
        sr_count_removal(ring, row, old);
        return false;
    }
    /* Changes are noted for each family of leaves. Recovery finds the last one by the id. */
    if (claimer->unsummed && (claimer->unsummed - 1) / SR_FANOUT != position / SR_FANOUT)
        sr_end(claimer);
    SR_PAUSE("add.inspected");
    note(claimer, id, state, old);
    SR_PAUSE("add.noted");
    if (!sr_swap(&row->stamp, &old, sr_stamp(id, SR_BUSY))) return false; /* W2 */
    atomic_thread_fence(memory_order_release);                            /* W3 */
    SR_PAUSE("add.claimed");
    sr_store(&claimer->slot->claimed, id + 1, relaxed);
    sr_store(&row->next, ~id, relaxed);
    claimer->id = id;
    claimer->position = position;
    claimer->row = row;
    return true;
}

sr_status sr_claim(sr_claimer *claimer, unsigned state) {
    const sr_ring *ring = claimer->ring;
    if (ring->eviction) return sr_claim_by_rule(claimer);
    for (int skips = 0; skips < MOST_SKIPS; skips++) {
        if (claimer->next == claimer->end) reserve(claimer);
        if (claimer->next == claimer->end) { /* they were below the floor */
            if (claimer->floor > sr_head(ring)) break;
            continue;
        }
        int64_t id = claimer->next;
        if (id > SR_MAX_ID) break;
        size_t position = sr_near_position(claimer, id);
        claimer->lap_start = id - (int64_t)position;
        sr_record *row = sr_record_at(ring, position);
        if (!claimer->crowded || id + AHEAD < claimer->end) prefetch(ring, position + AHEAD);
        uint64_t old = sr_load(&row->stamp, acquire);
        if (sr_state(old) == SR_BUSY || sr_id(old) >= id) {
            if (sr_id(old) >= sr_head(ring)) break;
            claimer->next++;
            continue;
        }
        if (sr_is_unread(ring, old)) return SR_BLOCKED;
        if (!sr_own(claimer, id, position, old, state)) continue;
        claimer->next++;
        return SR_OK;
    }
    return SR_CORRUPT;
}

static void count_commit(sr_slot *slot) { /* W6 */
    sr_store(&slot->evicted, sr_load(&slot->evicted_after, relaxed), release);
    SR_PAUSE("add.counting");
    sr_store(&slot->count, sr_load(&slot->count_after, relaxed), release);
}

void sr_count_unkept(sr_claimer *claimer) {
    sr_end(claimer);
    note(claimer, SR_NOWHERE, SR_ROW, sr_stamp(SR_NOWHERE, SR_ROW));
    sr_store(&claimer->slot->claimed, SR_NOWHERE + 1, release);
    count_commit(claimer->slot);
    claimer->uncredited++;
}

/* For the record's owner, or whoever has proved it dead. Each step can be repeated. */
static void give_up(const sr_ring *ring, sr_slot *slot, int64_t id) {
    size_t position = sr_position(ring, id);
    sr_store(&slot->claimed, 0, release);
    sr_store(&slot->evicted, sr_load(&slot->evicted_after, relaxed), release);
    SR_PAUSE("recover.counted");
    sr_set_leaves(ring, position, id, false, 0);
    SR_PAUSE("recover.unweighted");
    sr_store(&sr_record_at(ring, position)->stamp, sr_stamp(id, SR_VOID), release); /* V1 */
}

SR_NOT_INLINED void sr_abandon(sr_claimer *claimer) {
    give_up(claimer->ring, claimer->slot, claimer->id);
    if (claimer->ring->tree_count) claimer->unsummed = claimer->position + 1;
}

sr_status sr_commit(sr_claimer *claimer, unsigned state, float mass) {
    const sr_ring *ring = claimer->ring;
    SR_PAUSE("add.copied");
    if (ring->tree_count) {
        if (ring->max_draws)
            sr_store(sr_draws_word(ring, claimer->row), sr_leaf(ring, claimer->id, 0), relaxed);
        if (sr_set_leaves(ring, claimer->position, claimer->id, state == SR_ROW, mass))
            claimer->unsummed = claimer->position + 1;
        SR_PAUSE("add.prioritized");
    }
    uint64_t busy = sr_stamp(claimer->id, SR_BUSY), done = sr_stamp(claimer->id, state);
    if (!ring->has_census) sr_store(&claimer->row->stamp, done, release); /* W5 */
    else if (!sr_swap(&claimer->row->stamp, &busy, done)) {
        sr_abandon(claimer);
        return SR_SPOILED;
    }
    SR_PAUSE("add.committed");
    if (ring->has_census && claimer->id < atomic_load(&ring->control->floor)) /* F6 */
        sr_unweigh(ring, NULL, claimer->position, sr_leaf(ring, claimer->id, 0));
    count_commit(claimer->slot);
    claimer->uncredited += state == SR_ROW;
    SR_PAUSE("add.counted");
    return SR_OK;
}

/* Each step can be repeated, since the process that recovers may be killed too. */
void sr_recover(const sr_ring *ring, size_t index) {
    sr_slot *slot = &ring->slots[index];
    int64_t noted = sr_load(&slot->noted, acquire), evicting = sr_load(&slot->evicting, acquire);
    if (evicting > 0 && ring->has_census) {
        size_t victim = sr_position(ring, evicting - 1);
        sr_tidy(ring, victim, sr_leaf(ring, evicting - 1, 0));
        sr_tree_refresh(ring, victim);
    }
    if (sr_load(&slot->run_end, relaxed) == SR_RUN_OPEN) sr_store(&slot->run_end, 0, release);
    if (noted <= 0) return;
    int64_t id = noted - 1;
    size_t position = sr_position(ring, id);
    uint64_t stamp = sr_load(&sr_record_at(ring, position)->stamp, acquire);
    if ((stamp & ~SR_SPOILED_BIT) == sr_stamp(id, SR_BUSY)) give_up(ring, slot, id);
    else if (sr_load(&slot->claimed, relaxed) == noted) count_commit(slot);
    SR_PAUSE("recover.settled");
    sr_tree_refresh(ring, position);
    sr_store(&slot->noted, 0, release);
}
