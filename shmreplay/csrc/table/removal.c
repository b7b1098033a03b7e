#include "removal.h"

#include "stacks.h"

void sr_unweigh(const sr_ring *ring, sr_change_log *log, size_t position, uint64_t leaf) {
    if (!sr_tree_unweigh(ring, position, leaf)) return;
    SR_PAUSE("remove.unweighed");
    sr_note_change(ring, log, position);
}

static void remove_row(const sr_ring *ring, sr_change_log *log, int64_t id) {
    size_t position = sr_position(ring, id);
    sr_record *row = sr_record_at(ring, position);
    uint64_t stamp = atomic_load(&row->stamp),
             gone = sr_stamp(id, ring->stack ? SR_FRAME : SR_VOID);
    SR_PAUSE("remove.begun");
    while ((stamp & ~SR_SEEN_BITS) == sr_stamp(id, SR_ROW) && !sr_swap(&row->stamp, &stamp, gone)) {
    } /* D1 */
    SR_PAUSE("remove.voided");
    sr_unweigh(ring, log, position, sr_leaf(ring, id, 0)); /* D2 */
}

bool sr_spend_draw(const sr_ring *ring, sr_change_log *log, int64_t id) {
    _Atomic uint64_t *at = sr_draws_word(ring, sr_record_of(ring, id));
    uint64_t word = atomic_load(at);
    do {
        if (!sr_draws_left(ring, word, id)) return false;
        SR_PAUSE("draw.spending");
    } while (!sr_swap(at, &word, word + 1));
    if (!sr_draws_left(ring, word + 1, id)) remove_row(ring, log, id);
    return true;
}

void sr_tidy(const sr_ring *ring, size_t position, uint64_t leaf) {
    const sr_record *row = sr_record_at(ring, position);
    uint64_t stamp = sr_load(&row->stamp, acquire);
    int64_t id = sr_id(stamp);
    bool gone;
    if (!sr_leaf_is_for(ring, leaf,
                        id)) /* a newer one is being written, perhaps by a stopped process */
        gone = id >= 0 && (int32_t)((sr_leaf(ring, id, 0) >> 32) - (leaf >> 32)) > 0;
    else if (sr_state(stamp) == SR_BUSY) gone = id < sr_floor(ring);
    else if (!sr_is_row(ring, row, id)) gone = true;
    else if (ring->max_draws && !sr_draws_left(ring, atomic_load(sr_draws_word(ring, row)), id)) {
        remove_row(ring, NULL, id);
        return;
    } else gone = ring->stack && !sr_frames_held(ring, row, id);
    if (gone) sr_unweigh(ring, NULL, position, leaf);
}
