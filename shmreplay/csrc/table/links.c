#include "links.h"

static bool list_row(const sr_ring *ring, sr_runs *runs, int64_t id, int64_t time) {
    size_t position = sr_position(ring, id);
    if (id >= runs->head || runs->listed[position / 8] >> position % 8 & 1) return false;
    runs->listed[position / 8] |= (uint8_t)(1 << position % 8);
    runs->ids[runs->count] = id;
    runs->times[runs->count++] = time;
    return true;
}

static void list_rest(const sr_ring *ring, sr_runs *runs, sr_place place) {
    while (runs->count < runs->room && sr_forward(ring, &place, false) &&
           list_row(ring, runs, place.id, -1)) {}
}

size_t sr_list_runs(const sr_ring *ring, sr_runs *runs, int64_t last, const int64_t *starts,
                    size_t start_count) {
    sr_place place;
    size_t done = 0;
    if (last >= 0 && sr_visit(ring, sr_record_of(ring, last), last, &place))
        list_rest(ring, runs, place);
    for (; done < start_count && runs->count < runs->room; done++)
        if (sr_visit(ring, sr_record_of(ring, starts[done]), starts[done], &place) &&
            list_row(ring, runs, place.id, !sr_starts_episode(place.back)))
            list_rest(ring, runs, place);
    return done;
}
