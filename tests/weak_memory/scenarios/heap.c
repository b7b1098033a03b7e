/* Three writers take each other's blocks while a reader copies values out. */
#include "rows.h"

#define BLOCKS 8
#define CAPACITY 16

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .heap_blocks = BLOCKS, .has_logs = true});
    for (int i = 0; i < 2; i++) add_row(0);
}

static void writer(int index) {
    for (int i = 0; i < 2; i++) {
        /* As if other writers had reserved blocks, so that a few adds go round the heap. */
        sr_add(&ring.control->heap_head, choose(BLOCKS));
        add_row(index);
    }
}

static void reader(int index) {
    for (int i = 0; i < 6; i++) read_row(choose(4));
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, writer, reader};

void check(void) {
    int64_t rows = 0;
    for (int64_t id = 0; id < sr_head(&ring); id++) rows += read_row(id) >= 0;
    check_reads();
    expect(sr_total_mass(&ring, sr_census(&ring)) == rows, "the census is wrong");
}
