#include "episodes.h"

#include "../table/links.h"
#include "../table/random.h"
#include "../table/vacancy.h"

/* Whether the position holds the last step of an episode, and which. */
static bool holds_end(const sr_ring *ring, const sr_roles *roles, size_t position, int64_t *id) {
    sr_place step;
    if (!sr_visit_position(ring, position, &step)) return false;
    *id = step.id;
    bool ends =
        sr_flag(ring, step.row, roles->terminated) || sr_flag(ring, step.row, roles->truncated);
    return ends && sr_unchanged(step.row, step.id);
}

size_t sr_episode_ends(const sr_ring *ring, const sr_roles *roles, uint64_t *random, size_t tries,
                       int64_t *ids, size_t most) {
    sr_span span = sr_live_span(ring);
    size_t found = 0;
    for (size_t i = 0; span.count && i < tries && found < most; i++) {
        size_t position = sr_in_span(ring, span, sr_below(random, span.count));
        found += holds_end(ring, roles, position, &ids[found]);
    }
    if (tries) return found;
    for (sr_scan scan = sr_scan_rows(ring, span); sr_scan_next(ring, &scan);)
        for (size_t position = scan.start; position < scan.stop && found < most; position++)
            found += holds_end(ring, roles, position, &ids[found]);
    return found;
}

size_t sr_trace_episode(const sr_ring *ring, int64_t last, int64_t *ids, size_t room) {
    sr_place step;
    size_t length = 0;
    if (!sr_visit(ring, sr_record_of(ring, last), last, &step)) return 0;
    do {
        if (++length <= room) ids[room - length] = step.id;
    } while (sr_backward(ring, &step, false));
    return sr_starts_episode(step.back) ? length : 0;
}

int64_t sr_later_step(const sr_ring *ring, int64_t id, uint64_t *random, size_t *walked) {
    sr_place step;
    if (!sr_visit(ring, sr_record_of(ring, id), id, &step)) return -1;
    for (uint64_t seen = 2; sr_forward(ring, &step, false); seen++, ++*walked)
        if (!random || sr_below(random, seen) == 0) id = step.id;
    return id;
}
