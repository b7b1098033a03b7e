/* Two clears overlap two writers. Afterwards the slots count just the rows above the floor. */
#include "rows.h"
#include "table/floor.h"

void set_up(void) {
    open_ring((ring_options){.capacity = 4});
    add_row(0);
}

static void writer(int index) {
    for (int i = 0; i < 2; i++) add_row(index);
}

static void clearer(int index) {
    int64_t before = sr_head(&ring);
    sr_clear(&ring);
    expect(read_row(before - 1) < 0, "a cleared row was read");
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, clearer, clearer};

void check(void) {
    int64_t rows = sr_count_held(&ring, 0, sr_head(&ring));
    expect(sr_counts(&ring).held == rows, "the count is wrong after a clear");
}
