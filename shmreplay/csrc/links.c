#include "links.h"

#include "random.h"

size_t sr_episode_ends(const sr_ring *ring, uint64_t *random, size_t tries, int64_t *ids,
                       size_t most) {
    size_t extent = sr_extent(ring), found = 0;
    for (size_t i = 0; extent && i < (tries ? tries : extent) && found < most; i++) {
        sr_step step;
        if (sr_visit_position(ring, tries ? sr_below(random, extent) : i, &step) &&
            (step.terminated || step.truncated))
            ids[found++] = step.id;
    }
    return found;
}

size_t sr_trace_episode(const sr_ring *ring, int64_t last, int64_t *ids, size_t room) {
    sr_step step;
    size_t length = 0;
    if (!sr_visit(ring, sr_row_of(ring, last), last, &step)) return 0;
    do {
        if (++length <= room) ids[room - length] = step.id;
    } while (sr_backward(ring, &step));
    return step.back ? 0 : length;
}

int64_t sr_later_step(const sr_ring *ring, int64_t id, uint64_t *random) {
    sr_step step;
    if (!sr_visit(ring, sr_row_of(ring, id), id, &step)) return -1;
    for (uint64_t seen = 2; sr_forward(ring, &step); seen++)
        if (!random || sr_below(random, seen) == 0) id = step.id;
    return id;
}
