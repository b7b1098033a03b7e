/* Two publishers and a reader of shared weights. The steps are those of `publish` and `_copy_out`
 * in _rollout/weights.py, and must be kept so. Pins are left out: they only steer the choice of a
 * copy, which is random here. */
#include "table/words.h"

#define COPIES 4
#define WEIGHTS 2

typedef struct {
    _Atomic int64_t lock; /* stands in for the kernel's */
    _Atomic int64_t stamp;
    int64_t weights[WEIGHTS];
} weights_copy;

static struct {
    _Atomic int64_t current; /* version * COPIES + copy */
    weights_copy copies[COPIES];
} *const shared = (void *)segment;

/* Each publish fills its weights with a token of its own. These notes are by version. */
static int64_t last_token, published[16], pulled[16][WEIGHTS];
static bool was_pulled[16];

static int64_t take_spare_copy(void) {
    for (;;) {
        int64_t copy = (sr_load_word(&shared->current) + 1 + choose(COPIES - 1)) % COPIES;
        _Atomic int64_t *lock = &shared->copies[copy].lock;
        if (atomic_exchange_explicit(lock, 1, memory_order_acquire)) continue;
        if (sr_load_word(&shared->current) % COPIES != copy) return copy;
        sr_store(lock, 0, release);
    }
}

static void publish(void) {
    int64_t token = ++last_token, index = take_spare_copy(), old, new;
    weights_copy *copy = &shared->copies[index];
    sr_store_word(&copy->stamp, 0);
    for (int i = 0; i < WEIGHTS; i++) copy->weights[i] = token;
    do {
        old = sr_load_word(&shared->current);
        new = (old / COPIES + 1) * COPIES + index;
        sr_store_word(&copy->stamp, new);
    } while (!sr_swap_word(&shared->current, old, new));
    published[new / COPIES] = token;
    sr_store(&copy->lock, 0, release);
}

static void pull(void) {
    int64_t word, weights[WEIGHTS];
    for (;;) {
        word = sr_load_word(&shared->current);
        weights_copy *copy = &shared->copies[word % COPIES];
        for (int i = 0; i < WEIGHTS; i++) weights[i] = copy->weights[i];
        if (sr_load_word(&copy->stamp) == word) break;
        expect(word != sr_load_word(&shared->current), "sound weights were taken for damaged");
    }
    was_pulled[word / COPIES] = true;
    memcpy(pulled[word / COPIES], weights, sizeof weights);
}

void set_up(void) {
    last_token = 0;
    memset(was_pulled, 0, sizeof was_pulled);
    publish();
}

static void publisher(int index) {
    for (int i = 0; i < 2; i++) publish();
}

static void reader(int index) {
    for (int i = 0; i < 3; i++) pull();
}

scenario_thread *const threads[MODEL_THREADS] = {publisher, publisher, reader};

void check(void) {
    for (int version = 0; version < 16; version++)
        for (int i = 0; was_pulled[version] && i < WEIGHTS; i++) {
            expect(pulled[version][i] >= published[version], "weights are from an earlier publish");
            expect(pulled[version][i] <= published[version], "weights are from a later publish");
        }
}
