/* Logs of changed leaves, by which the sums of the trees (tree.h) are put off until they are read.
 *
 * Neighbouring rows have the same ancestors. If every add recomputed those, all writers would swap
 * the same few words all the time. So the holder of a slot only notes, in a log of its own, which
 * family of leaves it has changed. The sums are then recomputed for many changes at once: by the
 * next process that needs them, or by the log's owner when the log is full.
 *
 * Noting a change, after the leaf has been stored
 *   P1 store the family in the next entry      (release)
 *   P2 raise `appended`                        (release)
 *
 * Summing a log, which anyone may do at any time
 *   P3 load `summed`, `appended`, and the entries between them     (acquire)
 *   P4 recompute their ancestors, and swap `summed` up to `appended`
 *
 * P4 comes last, so the work of a process that is killed or stopped is simply done again. An entry
 * is reused only once it is below `summed`: whoever loads the newer value has missed nothing.
 *
 * A read-only handle cannot sum a log. It goes round the stale sums instead: see cover.h. */
#ifndef SR_CHANGES_H
#define SR_CHANGES_H

#include "tree.h"

/* The slot's log, for its holder. NULL if it has none, or if `slot` is no slot. */
sr_change_log *sr_open_log(const sr_ring *ring, size_t slot);

/* P1 and P2. Without a log, it recomputes the sums at once. */
void sr_note_change(const sr_ring *ring, sr_change_log *log, size_t position);

static inline bool sr_has_unsummed(const sr_change_log *log) {
    uint64_t summed = sr_load(&log->summed, acquire);
    return summed != sr_load(&log->appended, relaxed);
}

/* P3. `positions` gets one of each family, perhaps with repeats. Returns how many: SR_LOG_ENTRIES
 * at most. */
size_t sr_read_log(const sr_ring *ring, const sr_change_log *log, size_t *positions);

/* P3 and P4, for one log or for all. They do nothing on a read-only handle. */
void sr_sum_log(const sr_ring *ring, sr_change_log *log);
void sr_sum_logs(const sr_ring *ring);

/* Goes through the logs that have ever been used. Start with NULL; it returns NULL at the end. */
sr_change_log *sr_next_log(const sr_ring *ring, sr_change_log *log);

#endif
