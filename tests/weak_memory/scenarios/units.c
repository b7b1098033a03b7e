/* Two updaters rewrite a row's unit while it is read. Half of the schedules overwrite the row. */
#include "rows.h"

static bool overwrites;

void set_up(void) {
    open_ring((ring_options){.capacity = 1, .has_unit = true});
    overwrites = choose(2);
    add_row(0);
}

static void writer(int index) {
    if (overwrites) add_row(index);
}

static void updater(int index) {
    uint64_t holder = sr_new_holder(&ring, index);
    for (int i = 0; i < 2; i++) update_row(id_at(0), holder);
}

static void reader(int index) {
    for (int i = 0; i < 3; i++) read_row(id_at(0));
}

scenario_thread *const threads[MODEL_THREADS] = {writer, updater, updater, reader};

void check(void) {
    expect(read_row(id_at(0)) >= 0, "the last row cannot be read");
    check_reads();
}
