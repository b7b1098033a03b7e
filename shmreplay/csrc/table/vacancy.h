/* Scans that skip the empty parts of a ring.
 *
 * A ring whose rows can be removed may hold a thousand rows in millions of positions. Its census
 * (removal.h) shows which stretches have none, but it lags behind the writers in two ways: an id is
 * reserved before its row exists, and a row is committed before the sums above it are recomputed.
 * Each writer's slot covers both, with its run of ids, the last id that it has noted, and its log.
 *
 *   A1 a writer opens its run, by making its end SR_RUN_OPEN     (release)
 *   A2 it takes ids from the head, and then stores the run that it got
 *   A3 a scan loads the head, then every slot and its log, and then the census     (acquire)
 *
 * A1 comes before A2, so a scan that sees the head past an id also sees a run that has the id, or
 * a later run of that slot. In the second case the row is beside the noted id, or in the log, or
 * in the census. */
#ifndef SR_VACANCY_H
#define SR_VACANCY_H

#include "protocol.h"

typedef struct {
    size_t start, stop; /* the positions to look at now. They do not wrap */
    sr_span rest;
    bool skips;
} sr_scan;

/* Covers each position of the span that holds a row, or is reserved for one. */
static inline sr_scan sr_scan_rows(const sr_ring *ring, sr_span span) {
    return (sr_scan){.rest = span, .skips = ring->has_census && ring->level_count > 2};
}

/* Covers every row that is held, and the records of its frames. */
sr_scan sr_scan_records(const sr_ring *ring);

/* Sets `start` and `stop` to the next part. False if there is none. */
bool sr_scan_next(const sr_ring *ring, sr_scan *scan);

#endif
