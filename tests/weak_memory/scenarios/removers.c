/* Two removers go for the same rows, and one of them is killed, while a writer goes round the ring
 * and another thread may clear it. The count is right afterwards, with no recovery. */
#include "rows.h"
#include "table/floor.h"

#define CAPACITY 2
#define IDS 16

static int removals[IDS];

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .has_removers = true});
    memset(removals, 0, sizeof removals);
    add_rows(0, CAPACITY);
}

static void writer(int index) {
    for (int i = 0; i < 3; i++) add_row(index);
}

static void remover(int index) {
    for (int i = 0; i < 3; i++) {
        int64_t id = id_at(choose(CAPACITY));
        if (!remove_row((size_t)index - 1, id)) continue;
        expect(++removals[id] == 1, "a row was removed twice");
        expect(read_row(id) < 0, "a removed row was read");
    }
}

static void killed_remover(int index) { kill_after(choose(60), remover, index); }

static void clearer(int index) {
    if (!choose(3)) sr_clear(&ring);
}

scenario_thread *const threads[MODEL_THREADS] = {writer, remover, killed_remover, clearer};

void check(void) {
    sr_totals totals = sr_counts(&ring);
    int64_t rows = (int64_t)sr_count_held(&ring, 0, sr_head(&ring));
    expect(totals.added - totals.evicted == rows, "the count of rows is wrong");
}
