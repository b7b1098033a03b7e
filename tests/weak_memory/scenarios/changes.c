/* Two writers put their sums off, while a learner sums their logs and a read-only handle goes round
 * them. Both must find the mass of every row whose add has returned. */
#include "rows.h"

#define CAPACITY 272

static sr_ring read_only;

/* The scenario's own count, in a word that these threads do not use otherwise. */
static _Atomic int64_t *returned(void) { return &ring.control->updated; }

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .prioritized = true, .has_logs = true});
    read_only = ring;
    read_only.writable = false;
}

static void writer(int index) {
    for (int i = 0; i < 4; i++) {
        sr_add(&ring.control->head, SR_FANOUT * choose(2)); /* as if others had taken ids */
        add_row(index);
        atomic_fetch_add(returned(), 1);
    }
}

static void look(const sr_ring *view, const char *symptom) {
    for (int i = 0; i < 3; i++) {
        int64_t rows = sr_load(returned(), acquire);
        expect(sr_total_mass(view, view->trees) >= rows, symptom);
    }
}

static void learner(int index) { look(&ring, "the mass lacks a row"); }

static void onlooker(int index) { look(&read_only, "a read-only handle lacks a row"); }

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, learner, onlooker};

void check(void) { check_sums(); }
