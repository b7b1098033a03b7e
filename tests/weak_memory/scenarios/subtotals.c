/* Writers credit their rows to subtotals. The limiter's count must have every add that has
 * returned, and no row that is not there: neither one that is still to come nor one that has been
 * cleared. */
#include "rows.h"
#include "table/floor.h"

#define EARLY_ROWS 8

static int64_t rows_before; /* that have not been cleared */

/* The scenario's own count, in a word that these threads do not use otherwise. */
static _Atomic int64_t *returned(void) { return &ring.control->updated; }

void set_up(void) {
    open_ring((ring_options){.capacity = 32, .min_size = 1, .crowded = true});
    for (int i = 0; i < EARLY_ROWS; i++) add_row(0);
    rows_before = choose(2) ? EARLY_ROWS : 0;
    if (!rows_before) sr_clear(&ring);
}

static void writer(int index) {
    for (int i = 0; i < 3; i++) {
        add_row(index);
        atomic_fetch_add(returned(), 1);
    }
}

static void learner(int index) {
    for (int i = 0; i < 6; i++) {
        int64_t least = rows_before + sr_load(returned(), acquire), inserted = sr_inserted(&ring);
        expect(inserted >= least, "a credit is missing");
        expect(inserted <= rows_before + 6, "a credit outlived the clear");
        expect(inserted <= sr_counts(&ring).held, "a credit came before its row");
    }
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, learner, learner};

void check(void) { expect(sr_inserted(&ring) == rows_before + 6, "a credit is missing"); }
