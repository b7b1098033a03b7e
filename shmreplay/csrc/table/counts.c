#include "counts.h"

#include "floor.h"
#include "tree.h"

static sr_totals counts_above(const sr_ring *ring, int64_t floor) {
    uint64_t added = 0, held = 0;
    SR_PAUSE("count.summing");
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
    if (ring->has_census) { /* the slots have not heard of removals, nor it of a killed clear */
        double counted = sr_total_mass(ring, sr_census(ring));
        if (counted >= 0 && counted < (double)(int64_t)held) held = (uint64_t)counted;
    }
    int64_t size = (int64_t)held < 0                ? 0
                   : (int64_t)held > ring->capacity ? ring->capacity
                                                    : (int64_t)held;
    return (sr_totals){(int64_t)added, (int64_t)(added - held), size};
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
    return owed(ring, sr_inserted(ring), sr_load(&ring->control->charged, relaxed)) <=
           ring->tolerance;
}

/* It stops at zero, in case the rows were charged before a clear. */
void sr_charge(const sr_ring *ring, int64_t rows) {
    int64_t charged = sr_load(&ring->control->charged, relaxed), sum;
    do sum = (int64_t)((uint64_t)charged + (uint64_t)rows);
    while (ring->ratio > 0 && !sr_swap(&ring->control->charged, &charged, sum < 0 ? 0 : sum));
}

void sr_credit(const sr_ring *ring, int64_t rows, int64_t floor) {
    int64_t word = atomic_load(&ring->control->inserted);
    while ((ring->ratio > 0 || (word & SR_ID_BITS) < ring->min_size) && !sr_is_clearing(ring) &&
           sr_floor(ring) == floor) {
        SR_PAUSE("add.crediting");
        if (sr_swap(&ring->control->inserted, &word, (int64_t)((uint64_t)word + (uint64_t)rows)))
            break;
    }
}

bool sr_admit(const sr_ring *ring, int64_t rows) {
    int64_t word = atomic_load(&ring->control->inserted);
    while ((word & SR_ID_BITS) < ring->min_size) {
        if (sr_is_clearing(ring) || sr_counts(ring).held < ring->min_size) return false;
        /* A writer that is killed inside a call never credits the rows that it has committed. */
        int64_t enough = (word & ~SR_ID_BITS) | ring->min_size;
        if (sr_swap(&ring->control->inserted, &word, enough)) word = enough;
    }
    int64_t inserted = word & SR_ID_BITS;
    if (ring->ratio == 0) return true;
    int64_t charged = sr_load(&ring->control->charged, relaxed);
    do {
        if (owed(ring, inserted, charged) < -ring->tolerance) return false;
    } while (!sr_swap(&ring->control->charged, &charged, (int64_t)((uint64_t)charged + rows)));
    return true;
}
