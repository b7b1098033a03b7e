/* Three writers add rows of rising rank to a ring that keeps the highest, and a reader looks on.
 * Adds that overlap may give up a row near the lowest, but never the highest of all. */
#include "rows.h"

#define CAPACITY 4
#define ROWS_EACH 2

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .keeps_highest = true});
    add_rows(0, CAPACITY - 1);
}

static void writer(int index) { add_rows(index, ROWS_EACH); }

static void reader(int index) {
    for (int i = 0; i < 3; i++) read_row(id_at(choose(CAPACITY)));
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, writer, reader};

void check(void) {
    check_reads();
    bool holds_highest = false;
    for (size_t position = 0; position < CAPACITY; position++) {
        expect(token_at(position), "a position was left empty");
        holds_highest |= token_at(position) == CAPACITY - 1 + 3 * ROWS_EACH;
    }
    expect(holds_highest, "the highest row was given up");
    expect(sr_counts(&ring).held == CAPACITY, "the count of rows is wrong");
}
