/* A row that has been counted can be read, and lies below the head. */
#include "rows.h"

#define CAPACITY 4

void set_up(void) { open_ring((ring_options){.capacity = CAPACITY}); }

static void writer(int index) {
    for (int i = 0; i < CAPACITY / 2; i++) add_row(index);
}

static void counter(int index) {
    for (int i = 0; i < 3; i++) {
        int64_t counted = sr_counts(&ring).held;
        int64_t found = sr_count_held(&ring, 0, sr_head(&ring));
        expect(found >= counted, "a counted row cannot be read");
    }
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, counter};

void check(void) { expect(sr_counts(&ring).held == CAPACITY, "a row was not counted"); }
