#include "counts.h"

#include "cover.h"
#include "removers.h"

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

int64_t sr_sum_subtotals(const sr_ring *ring, sr_subtotal which) {
    uint64_t sum = 0;
    int64_t floor = sr_floor(ring);
    size_t used = ring->subtotals ? sr_load(&ring->control->slots_used, acquire) : 0;
    for (size_t s = 0; s < used && s < ring->slot_count; s++) {
        const sr_subtotals *own = &ring->subtotals[s];
        if (sr_load(&own->floor, acquire) == floor) sum += sr_load(&own->counts[which], acquire);
    }
    return (int64_t)(sum & SR_ID_BITS);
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
