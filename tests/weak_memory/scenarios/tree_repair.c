/* A leaf changes, and its sum is left to a rebuild or to a draw's repair. Two updates compete. */
#include "rows.h"
#include "table/descent.h"

#define CAPACITY 17

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .prioritized = true});
    for (int i = 0; i < 3; i++) add_row(0);
}

static void updater(int index) {
    int64_t id = index;
    float mass = 2 << index;
    sr_tree_update(&ring, &id, &mass, 1);
}

static void repairer(int index) {
    sr_set_leaves(&ring, index, index, true, 100);
    if (choose(2)) {
        sr_tree_rebuild(&ring);
        return;
    }
    uint64_t random = 0, leaf;
    size_t position;
    sr_descend(&ring, (sr_span){0, CAPACITY}, &random, &position, &leaf, 1);
}

scenario_thread *const threads[MODEL_THREADS] = {updater, updater, repairer};

void check(void) { check_sums(); }
