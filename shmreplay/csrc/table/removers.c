#include "removers.h"

#include "events.h"
#include "links.h"
#include "removal.h"

#define AHEAD 8 /* records prefetched */

static uint64_t tagged_stamp(const sr_ring *ring, size_t seat, int64_t id) {
    return sr_stamp(id, ring->stack ? SR_FRAME : SR_VOID) | (uint64_t)(seat + 1) << 2;
}

SR_NOT_INLINED void sr_count_removal(const sr_ring *ring, sr_record *row, uint64_t tagged) {
    if (ring->removers) {
        sr_remover *remover = &ring->removers[((tagged & SR_SEEN_BITS) >> 2) - 1];
        SR_PAUSE("removal.met");
        int64_t after = sr_load(&remover->count_after, acquire); /* X3 */
        if (sr_load(&row->stamp, acquire) != tagged) return;
        int64_t before = (int64_t)((uint64_t)after - 1);
        SR_PAUSE("removal.counting");
        sr_swap(&remover->count, &before, after);
        SR_PAUSE("removal.counted");
    }
    sr_swap(&row->stamp, &tagged, tagged & ~SR_SEEN_BITS); /* X4 */
}

static int64_t noted_id(const sr_remover *remover) {
    return (sr_load(&remover->noted, acquire) & SR_ID_BITS) - 1;
}

static bool bears_tag(const sr_ring *ring, size_t seat, int64_t id) {
    return sr_load(&sr_record_of(ring, id)->stamp, acquire) == tagged_stamp(ring, seat, id);
}

/* D2, for a remover that may have been killed at any point of it. */
static void finish_unweighing(const sr_ring *ring, int64_t id) {
    size_t position = sr_position(ring, id);
    sr_tidy(ring, position, sr_leaf(ring, id, 0));
    sr_tree_refresh(ring, position);
}

static void take_over(const sr_ring *ring, size_t seat) {
    uint32_t used = atomic_load(&ring->control->removers_used);
    while (used <= seat && !sr_swap(&ring->control->removers_used, &used, (uint32_t)seat + 1)) {}
    int64_t id = noted_id(&ring->removers[seat]);
    if (id < 0) return;
    if (bears_tag(ring, seat, id))
        sr_count_removal(ring, sr_record_of(ring, id), tagged_stamp(ring, seat, id));
    if (ring->tree_count) finish_unweighing(ring, id);
}

static void note(sr_remover *remover, int64_t id, int64_t floor) {
    int64_t count = sr_load(&remover->count, acquire);
    if (sr_load(&remover->floor, relaxed) != floor) {
        sr_store(&remover->cleared, count, release);
        SR_PAUSE("removal.heeding");
        sr_store(&remover->floor, floor, release);
    }
    sr_store(&remover->noted, id + 1, release);
    sr_store(&remover->count_after, (int64_t)((uint64_t)count + 1), release); /* X1 */
}

static bool remove_row(const sr_ring *ring, size_t seat, int64_t id) {
    sr_record *row = sr_record_of(ring, id);
    sr_place place;
    if (id < 0 || id > SR_MAX_ID || !sr_visit(ring, row, id, &place)) return false;
    /* The floor is loaded after the stamp, so it is no older than the row. */
    int64_t floor = sr_floor(ring);
    if (id < floor) return false;
    note(&ring->removers[seat], id, floor);
    uint64_t stamp = sr_load(&row->stamp, relaxed), tagged = tagged_stamp(ring, seat, id);
    SR_PAUSE("removal.noted");
    do {
        if ((stamp & ~SR_SEEN_BITS) != sr_stamp(id, SR_ROW)) return false;
    } while (!sr_swap(&row->stamp, &stamp, tagged)); /* X2 */
    sr_count_removal(ring, row, tagged);
    SR_PAUSE("removal.untagged");
    sr_unweigh(ring, NULL, sr_position(ring, id), sr_leaf(ring, id, 0));
    return true;
}

void sr_remove_rows(const sr_ring *ring, size_t seat, const int64_t *ids, uint8_t *removed,
                    size_t count) {
    take_over(ring, seat);
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) sr_prefetch_line(sr_record_of(ring, ids[i + AHEAD]));
        removed[i] = remove_row(ring, seat, ids[i]);
    }
    sr_store(&ring->removers[seat].noted, 0, release);
    sr_notify(&ring->control->events[SR_ROOM_FREED]);
}

static int64_t count_of(const sr_ring *ring, size_t seat) {
    const sr_remover *remover = &ring->removers[seat];
    int64_t id = noted_id(remover), after = sr_load(&remover->count_after, acquire);
    if (id >= 0 && ring->tree_count && ring->writable) finish_unweighing(ring, id);
    return id >= 0 && bears_tag(ring, seat, id) ? after : sr_load(&remover->count, acquire);
}

sr_removals sr_sum_removals(const sr_ring *ring, int64_t floor) {
    sr_removals sum = {0, 0};
    size_t used = ring->removers ? sr_load(&ring->control->removers_used, acquire) : 0;
    for (size_t seat = 0; seat < used && seat < SR_UPDATER_SEATS; seat++) {
        const sr_remover *remover = &ring->removers[seat];
        bool is_current = sr_load(&remover->floor, acquire) == floor;
        uint64_t cleared = (uint64_t)sr_load(&remover->cleared, acquire);
        uint64_t count = (uint64_t)count_of(ring, seat);
        sum.ever += count;
        if (is_current) sum.above_floor += count - cleared;
    }
    return sum;
}
