/* A writer overwrites a row only after a lossless cursor has finished copying it. */
#include "rows.h"

#define SEAT 0

static int64_t unread;

void set_up(void) {
    open_ring((ring_options){.capacity = 1});
    sr_activate_seat(&ring, SEAT);
    unread = add_row(0);
}

static void writer(int index) {
    for (int i = 0; i < 5; i++) add_row(index);
}

static void cursor(int index) {
    forbid_racing_copies();
    for (int i = 0; i < 4; i++)
        if (read_and_mark(unread, sr_marking_for(SEAT, false)) >= 0) unread++;
}

scenario_thread *const threads[MODEL_THREADS] = {writer, cursor};

void check(void) {
    check_reads();
    expect(id_at(0) <= unread, "an unread row was overwritten");
}
