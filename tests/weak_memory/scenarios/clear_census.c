/* A clear overlaps adds to a ring with a census, which must then count just the rows that are held.
 * In half of the schedules the ring is large enough for the clear to skip empty stretches. */
#include "rows.h"
#include "table/floor.h"

void set_up(void) {
    if (choose(2)) open_ring((ring_options){.capacity = 4, .has_census = true});
    else
        open_ring(
            (ring_options){.capacity = 272, .has_census = true, .first_id = 254, .has_logs = true});
    if (choose(2)) add_row(0);
}

static void writer(int index) { add_rows(index, 1 + choose(2)); }

static void clearer(int index) { sr_clear(&ring); }

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, clearer};

void check(void) {
    int64_t rows = 0;
    for (int64_t id = sr_floor(&ring); id < sr_head(&ring); id++) rows += read_row(id) >= 0;
    double counted = sr_total_mass(&ring, sr_census(&ring));
    expect(counted <= rows, "the census counts a cleared row");
    expect(counted >= rows, "the census lacks a row");
}
