#include "counts.h"

#include "events.h"
#include "floor.h"
#include "removers.h"
#include "tree.h"

static sr_totals counts_above(const sr_ring *ring, int64_t floor) {
    uint64_t added = 0, held = 0;
    SR_PAUSE("count.summing");
    /* The removals first, so that none is counted whose row was added too late to be counted. */
    sr_removals removed = {0, 0};
    if (sr_load(&ring->control->removers_used, relaxed)) removed = sr_sum_removals(ring, floor);
    held -= removed.above_floor;
    size_t used = sr_load(&ring->control->slots_used, acquire);
    for (size_t s = 0; s < used && s < ring->slot_count; s++) {
        const sr_slot *slot = &ring->slots[s];
        int64_t count, gone, cleared;
        bool current;
        int tries = 64; /* for values from one moment */
        do {
            count = sr_load(&slot->count, acquire); /* C1 */
            gone = sr_load(&slot->evicted, acquire);
            current = sr_load(&slot->floor, acquire) == floor;
            cleared = sr_load(&slot->cleared, acquire);
        } while (count != sr_load(&slot->count, relaxed) && --tries);
        added += (uint64_t)count;
        if (current) held += (uint64_t)count - (uint64_t)gone - (uint64_t)cleared;
    }
    if (ring->has_census) { /* the slots miss most removals, and it a killed clear */
        double counted = sr_total_mass(ring, sr_census(ring));
        if (counted >= 0 && counted < (double)(int64_t)held) held = (uint64_t)counted;
    }
    if ((int64_t)held < 0) held = 0; /* a row can be removed before its writer has counted it */
    int64_t size = (int64_t)held > ring->capacity ? ring->capacity : (int64_t)held;
    return (sr_totals){(int64_t)added, (int64_t)(added - held), size, (int64_t)removed.ever};
}

sr_totals sr_counts(const sr_ring *ring) {
    for (;;) {
        int64_t floor = sr_floor(ring);
        sr_totals totals = counts_above(ring, floor);
        if (floor == sr_floor(ring)) return totals;
    }
}

sr_links sr_count_links(const sr_ring *ring) {
    uint64_t joined = 0, broken = 0;
    size_t used = sr_load(&ring->control->slots_used, acquire);
    for (size_t s = 0; s < used && s < ring->slot_count; s++) {
        joined += (uint64_t)sr_load(&ring->slots[s].joined, relaxed);
        broken += (uint64_t)sr_load(&ring->slots[s].broken, relaxed);
    }
    return (sr_links){(int64_t)joined, (int64_t)broken};
}

/* The flag spares samplers a look at every slot while links are mostly whole. */
void sr_note_links(const sr_ring *ring, sr_slot *slot, sr_links more) {
    uint64_t joined = (uint64_t)sr_load(&slot->joined, relaxed) + (uint64_t)more.joined;
    sr_store(&slot->joined, (int64_t)joined, relaxed);
    if (!more.broken) return;
    uint64_t broken = (uint64_t)sr_load(&slot->broken, relaxed) + (uint64_t)more.broken;
    sr_store(&slot->broken, (int64_t)broken, relaxed);
    if (broken > joined && !sr_load(&ring->control->links_in_doubt, relaxed))
        sr_store(&ring->control->links_in_doubt, 1, relaxed);
}

/* Rows that the learners have yet to sample; negative when they are ahead. */
static double owed(const sr_ring *ring, int64_t inserted, int64_t charged) {
    return ((double)inserted - (double)ring->min_size) * ring->ratio - (double)charged;
}

bool sr_may_add(const sr_ring *ring) {
    if (ring->ratio == 0) return true;
    return owed(ring, sr_inserted(ring), sr_charged(ring)) <= ring->tolerance;
}

static void notify_writers(const sr_ring *ring) {
    sr_event *event = &ring->control->events[SR_MAY_ADD];
    if (sr_is_awaited(event) && sr_may_add(ring)) sr_wake_waiters(event);
}

static void notify_learners(const sr_ring *ring) {
    sr_event *event = &ring->control->events[SR_MAY_SAMPLE];
    if (!sr_is_awaited(event) || sr_inserted(ring) < ring->min_size) return;
    if (ring->ratio == 0 || owed(ring, sr_inserted(ring), sr_charged(ring)) >= -ring->tolerance)
        sr_wake_waiters(event);
}

static int64_t tag_of(int64_t word) { return word & ~SR_ID_BITS; }

/* The word with so many more rows in its count, which stops at zero. */
static int64_t with_more(int64_t word, int64_t rows) {
    int64_t count = (int64_t)((uint64_t)(word & SR_ID_BITS) + (uint64_t)rows);
    return tag_of(word) | (count < 0 ? 0 : count & SR_ID_BITS);
}

sr_receipt sr_charge(const sr_ring *ring, int64_t rows) {
    if (ring->ratio == 0) return (sr_receipt){0, 0};
    int64_t word = atomic_load(&ring->control->charged);
    while (!sr_swap(&ring->control->charged, &word, with_more(word, rows))) {}
    notify_writers(ring);
    return (sr_receipt){rows, tag_of(word)};
}

void sr_refund(const sr_ring *ring, sr_receipt *receipt) {
    int64_t word = atomic_load(&ring->control->charged), rows = receipt->rows;
    receipt->rows = 0;
    while (rows && tag_of(word) == receipt->tag &&
           !sr_swap(&ring->control->charged, &word, with_more(word, -rows))) {}
    if (rows) notify_learners(ring);
}

void sr_credit(const sr_ring *ring, int64_t rows, int64_t floor) {
    int64_t word = atomic_load(&ring->control->inserted);
    while ((ring->ratio > 0 || (word & SR_ID_BITS) < ring->min_size) && !sr_is_clearing(ring) &&
           sr_floor(ring) == floor) {
        SR_PAUSE("add.crediting");
        if (sr_swap(&ring->control->inserted, &word, (int64_t)((uint64_t)word + (uint64_t)rows)))
            break;
    }
    notify_learners(ring);
}

/* The rows inserted, or -1 while they are fewer than the limiter's least. */
static int64_t inserted_if_enough(const sr_ring *ring) {
    int64_t word = atomic_load(&ring->control->inserted);
    while ((word & SR_ID_BITS) < ring->min_size) {
        if (sr_is_clearing(ring) || sr_counts(ring).held < ring->min_size) return -1;
        /* A writer that is killed inside a call never credits the rows that it has committed. */
        int64_t enough = tag_of(word) | ring->min_size;
        if (sr_swap(&ring->control->inserted, &word, enough)) word = enough;
    }
    return word & SR_ID_BITS;
}

/* A clear resets `inserted` first, and this loads it last. So if the swap succeeds, both counts are
 * from after the last clear, or else that clear has yet to reset the charge. */
bool sr_admit(const sr_ring *ring, int64_t rows, sr_receipt *receipt) {
    if (ring->ratio == 0) return inserted_if_enough(ring) >= 0;
    int64_t word = atomic_load(&ring->control->charged);
    do {
        int64_t inserted = inserted_if_enough(ring);
        if (inserted < 0 || owed(ring, inserted, word & SR_ID_BITS) < -ring->tolerance)
            return false;
        SR_PAUSE("draw.admitting");
    } while (!sr_swap(&ring->control->charged, &word, with_more(word, rows)));
    *receipt = (sr_receipt){rows, tag_of(word)};
    notify_writers(ring);
    return true;
}
