#include "changes.h"

sr_change_log *sr_open_log(const sr_ring *ring, size_t slot) {
    if (slot >= ring->log_count) return NULL;
    if (slot >= ring->slot_count) {
        _Atomic uint32_t *at = &ring->control->learner_logs_used;
        uint32_t number = (uint32_t)(slot - ring->slot_count), used = atomic_load(at);
        while (used <= number && !sr_swap(at, &used, number + 1)) {}
    }
    return &ring->logs[slot];
}

sr_change_log *sr_next_log(const sr_ring *ring, sr_change_log *log) {
    size_t index = log ? (size_t)(log - ring->logs) + 1 : 0, writers = ring->slot_count;
    if (index < writers && index >= sr_load(&ring->control->slots_used, acquire)) index = writers;
    if (index >= ring->log_count) return NULL;
    if (index >= writers + sr_load(&ring->control->learner_logs_used, acquire)) return NULL;
    return &ring->logs[index];
}

/* The entries that have not been summed are those from `first` up to `end`. */
typedef struct {
    uint64_t first, end;
} entry_range;

static entry_range unsummed_entries(const sr_change_log *log) { /* P3 */
    uint64_t first = sr_load(&log->summed, acquire);
    uint64_t end = sr_load(&log->appended, acquire);
    if (end - first > SR_LOG_ENTRIES) first = end - SR_LOG_ENTRIES;
    return (entry_range){first, end};
}

static size_t read_entries(const sr_ring *ring, const sr_change_log *log, entry_range range,
                           size_t *positions) {
    size_t count = 0;
    for (uint64_t entry = range.first; entry != range.end; entry++) {
        size_t family = sr_load(&log->families[entry % SR_LOG_ENTRIES], acquire);
        size_t position = family * SR_FANOUT;
        if (position >= (size_t)ring->capacity) continue;
        /* A writer with a full heap goes to and fro between its new rows and those it evicts. */
        if (count > 0 && positions[count - 1] == position) continue;
        if (count > 1 && positions[count - 2] == position) continue;
        positions[count++] = position;
    }
    return count;
}

size_t sr_read_log(const sr_ring *ring, const sr_change_log *log, size_t *positions) {
    return read_entries(ring, log, unsummed_entries(log), positions);
}

SR_NOT_INLINED void sr_sum_log(const sr_ring *ring, sr_change_log *log) {
    entry_range range = unsummed_entries(log);
    if (range.first == range.end || !ring->writable) return;
    SR_PAUSE("log.reading");
    size_t positions[SR_LOG_ENTRIES];
    sr_tree_refresh_many(ring, positions, read_entries(ring, log, range, positions));
    SR_PAUSE("log.summed");
    uint64_t summed = range.first;
    while (summed < range.end && !sr_swap(&log->summed, &summed, range.end)) {} /* P4 */
}

void sr_sum_logs(const sr_ring *ring) {
    for (sr_change_log *log = NULL; (log = sr_next_log(ring, log));) sr_sum_log(ring, log);
}

void sr_note_change(const sr_ring *ring, sr_change_log *log, size_t position) {
    if (!log) {
        sr_tree_refresh(ring, position);
        return;
    }
    uint64_t entry = sr_load(&log->appended, relaxed);
    if (entry - sr_load(&log->summed, acquire) >= SR_LOG_ENTRIES) sr_sum_log(ring, log);
    uint32_t family = (uint32_t)(position / SR_FANOUT);
    sr_store(&log->families[entry % SR_LOG_ENTRIES], family, release); /* P1 */
    SR_PAUSE("log.appending");
    sr_store(&log->appended, entry + 1, release); /* P2 */
}
