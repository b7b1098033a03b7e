/* A waiter never stays asleep after a notifier has finished, even if another was killed half-way.
 *
 * That needs the notifier's change to be sequentially consistent, as those of the channel, the
 * weights and the limiter are. An add's commit is not, and relies on the waiter's timeout.
 *
 * Relacy orders a sequentially consistent fence only against another fence, and an access only
 * against another access. So a schedule uses one kind or the other on both sides. */
#include "table/events.h"

extern int sleepers;

static sr_event *const event = (sr_event *)segment;
static int64_t *const condition = (int64_t *)(segment + SR_APART);
static bool by_fences;

void set_up(void) {
    sleepers = 0;
    by_fences = choose(2);
}

static void waiter(int index) {
    for (int round = 0; round < 2 && !sleepers; round++) {
        uint64_t ticket = sr_prepare_wait(event, 0);
        if (by_fences ? sr_load(condition, acquire) : atomic_load(condition)) return;
        sr_await(event, ticket, 1);
    }
}

static void notify_in_vain(int index) { sr_notify(event); }

static void killed_notifier(int index) { kill_after(choose(6), notify_in_vain, index); }

static void notifier(int index) {
    atomic_store(condition, 1);
    if (by_fences) atomic_thread_fence(memory_order_seq_cst);
    sr_notify(event);
}

scenario_thread *const threads[MODEL_THREADS] = {waiter, killed_notifier, notifier};

void check(void) { expect(!sleepers, "a wake-up was lost"); }
