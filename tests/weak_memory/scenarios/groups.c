/* Two members of a group share one bit. Each row goes to one of them, or is still there. */
#include "rows.h"

#define CAPACITY 2
#define SEAT 0
#define IDS 32

static bool added[IDS];
static int deliveries[IDS];

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY});
    sr_activate_seat(&ring, SEAT);
    memset(added, 0, sizeof added);
    memset(deliveries, 0, sizeof deliveries);
}

static void writer(int index) {
    for (int i = 0; i < 3; i++) {
        int64_t id = add_row(index);
        if (id >= 0) added[id] = true;
    }
}

static void take_from(size_t position) {
    int64_t id = read_and_mark(id_at(position), sr_marking_for(SEAT, true));
    if (id >= 0) deliveries[id]++;
}

static void member(int index) {
    for (int i = 0; i < 4; i++) take_from(choose(CAPACITY));
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, member, member};

void check(void) {
    for (size_t position = 0; position < CAPACITY; position++) take_from(position);
    check_reads();
    for (int id = 0; id < IDS; id++) {
        expect(deliveries[id] <= added[id], "a row was delivered twice");
        expect(deliveries[id] >= added[id], "a row was never delivered");
    }
}
