/* Two samplers spend the draws of rows that allow one each, while a writer goes round the ring. */
#include "rows.h"

#define CAPACITY 2
#define IDS 8

static int draws[IDS];

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .max_draws = 1});
    memset(draws, 0, sizeof draws);
    add_row(0);
}

static void writer(int index) {
    for (int i = 0; i < 3; i++) add_row(index);
}

static void sampler(int index) {
    for (int i = 0; i < 3; i++) {
        int64_t id = read_row(id_at(choose(CAPACITY)));
        if (id < 0 || !sr_spend_draw(&ring, NULL, id)) continue;
        expect(++draws[id] == 1, "a row was drawn too often");
    }
}

scenario_thread *const threads[MODEL_THREADS] = {writer, sampler, sampler};

void check(void) {
    check_reads();
    int64_t rows = sr_count_held(&ring, 0, sr_head(&ring));
    expect(sr_total_mass(&ring, sr_census(&ring)) == rows, "the census is wrong");
}
