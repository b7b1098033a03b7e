/* Claim, commit and read: two writers lap a ring of two while one thread reads and one draws. */
#include "rows.h"

void set_up(void) { open_ring((ring_options){.capacity = 2}); }

static void writer(int index) {
    for (int i = 0; i < 3; i++) add_row(index);
}

static void reader(int index) {
    for (int i = 0; i < 4; i++) read_row(id_at(choose(2)));
}

static void sampler(int index) {
    for (int i = 0; i < 3; i++) draw_row();
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, reader, sampler};

void check(void) { check_reads(); }
