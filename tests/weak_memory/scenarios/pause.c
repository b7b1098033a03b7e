/* A pool pauses a worker, by the steps that _rollout/control.py describes. */
#include "table/words.h"

enum { FREE, PAUSED };

static struct { _Atomic int64_t command, busy; } *const desk = (void *)segment;

static bool pool_saw_it_idle, worker_went_on;

void set_up(void) { pool_saw_it_idle = worker_went_on = false; }

static void pool(int index) {
    sr_store_word(&desk->command, PAUSED);
    pool_saw_it_idle = !sr_load_word(&desk->busy);
}

static void worker(int index) {
    sr_store_word(&desk->busy, true);
    worker_went_on = sr_load_word(&desk->command) == FREE;
}

scenario_thread *const threads[MODEL_THREADS] = {pool, worker};

void check(void) { expect(!(pool_saw_it_idle && worker_went_on), "a paused worker went on"); }
