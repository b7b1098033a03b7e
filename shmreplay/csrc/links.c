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

int64_t sr_later_step(const sr_ring *ring, int64_t id, uint64_t *random, size_t *walked) {
    sr_step step;
    if (!sr_visit(ring, sr_row_of(ring, id), id, &step)) return -1;
    for (uint64_t seen = 2; sr_forward(ring, &step); seen++, ++*walked)
        if (!random || sr_below(random, seen) == 0) id = step.id;
    return id;
}

static bool list_step(const sr_ring *ring, sr_runs *runs, int64_t id, int64_t time) {
    size_t position = sr_position(ring, id);
    if (id >= runs->head || runs->listed[position / 8] >> position % 8 & 1) return false;
    runs->listed[position / 8] |= (uint8_t)(1 << position % 8);
    runs->ids[runs->count] = id;
    runs->times[runs->count++] = time;
    return true;
}

static void list_rest(const sr_ring *ring, sr_runs *runs, sr_step step) {
    while (runs->count < runs->room && sr_forward(ring, &step) &&
           list_step(ring, runs, step.id, -1)) {}
}

size_t sr_list_runs(const sr_ring *ring, sr_runs *runs, int64_t last, const int64_t *starts,
                    size_t start_count) {
    sr_step step;
    size_t done = 0;
    if (last >= 0 && sr_visit(ring, sr_row_of(ring, last), last, &step))
        list_rest(ring, runs, step);
    for (; done < start_count && runs->count < runs->room; done++)
        if (sr_visit(ring, sr_row_of(ring, starts[done]), starts[done], &step) &&
            list_step(ring, runs, step.id, step.back != 0))
            list_rest(ring, runs, step);
    return done;
}
