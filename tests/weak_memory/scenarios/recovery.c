/* A writer is killed at any access and recovered, while another goes round the ring. */
#include "rows.h"

#define CAPACITY 2

void set_up(void) { open_ring((ring_options){.capacity = CAPACITY, .prioritized = true}); }

static void writer(int index) {
    for (int i = 0; i < 3; i++) add_row(index);
}

/* The kernel's lock orders a death before its recovery, so one thread can play both parts. */
static void killed_and_recovered(int index) {
    kill_after(choose(80), writer, index);
    sr_recover(&ring, index);
}

scenario_thread *const threads[MODEL_THREADS] = {killed_and_recovered, writer};

void check(void) {
    int64_t rows = sr_count_held(&ring, 0, sr_head(&ring));
    expect(sr_counts(&ring).held == rows, "the count is wrong after a recovery");
    expect(sr_total_mass(&ring, ring.trees) == rows, "the mass is wrong after a recovery");
}
