/* Three updates of priorities climb a tree of three levels. They meet in one sum or the other. */
#include "rows.h"

#define CAPACITY 257
#define UPDATERS 3

static int64_t ids[UPDATERS];

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .prioritized = true});
    int64_t apart = choose(2) ? 1 : SR_FANOUT;
    for (int i = 0; i < UPDATERS; i++) {
        ring.control->head = ids[i] = i * apart;
        add_row(0);
    }
}

static void updater(int index) {
    float mass = 2 << index;
    expect(sr_tree_update(&ring, &ids[index], &mass, 1) == 1, "an update was refused");
}

scenario_thread *const threads[MODEL_THREADS] = {updater, updater, updater};

void check(void) { check_sums(); }
