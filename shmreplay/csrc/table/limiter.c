#include "limiter.h"

#include "counts.h"
#include "events.h"
#include "floor.h"

#define LARGEST_LOT 256 /* rows */

/* Rows that the learners have yet to sample; negative when they are ahead. */
static double owed(const sr_ring *ring, int64_t inserted, int64_t charged) {
    return ((double)inserted - (double)ring->min_size) * ring->ratio - (double)charged;
}

static int64_t shared_count(const sr_ring *ring) {
    return sr_load(&ring->control->inserted, acquire) & SR_ID_BITS;
}

static int64_t granted(const sr_ring *ring) {
    return sr_load(&ring->control->granted, acquire) & SR_ID_BITS; /* B3 */
}

/* A clear zeroes `granted` well before it raises the floor, and no subtotal counts from then on. */
static int64_t in_subtotals(const sr_ring *ring) {
    return granted(ring) ? sr_sum_subtotals(ring, SR_CREDITED) : 0;
}

int64_t sr_inserted(const sr_ring *ring) { return shared_count(ring) + in_subtotals(ring); }

static int64_t most_inserted(const sr_ring *ring) { return shared_count(ring) + granted(ring); }

bool sr_may_add(const sr_ring *ring) {
    if (ring->ratio == 0) return true;
    if (owed(ring, most_inserted(ring), sr_charged(ring)) <= ring->tolerance) return true;
    return owed(ring, sr_inserted(ring), sr_charged(ring)) <= ring->tolerance;
}

static bool is_enough_to_sample(const sr_ring *ring, int64_t inserted) {
    if (inserted < ring->min_size) return false;
    return ring->ratio == 0 || owed(ring, inserted, sr_charged(ring)) >= -ring->tolerance;
}

static void notify_writers(const sr_ring *ring) {
    sr_event *event = &ring->control->events[SR_MAY_ADD];
    if (sr_is_awaited(event) && sr_may_add(ring)) sr_wake_waiters(event);
}

static void notify_learners(const sr_ring *ring) {
    sr_event *event = &ring->control->events[SR_MAY_SAMPLE];
    if (sr_is_awaited(event) && is_enough_to_sample(ring, most_inserted(ring)) &&
        is_enough_to_sample(ring, sr_inserted(ring)))
        sr_wake_waiters(event);
}

static int64_t tag_of(int64_t word) { return word & ~SR_ID_BITS; }

/* The word with so many more rows in its count, which stops at zero. */
static int64_t with_more(int64_t word, int64_t rows) {
    int64_t count = (int64_t)((uint64_t)(word & SR_ID_BITS) + (uint64_t)rows);
    return tag_of(word) | (count < 0 ? 0 : count & SR_ID_BITS);
}

sr_receipt sr_charge(const sr_ring *ring, int64_t rows) {
    if (ring->ratio == 0) return (sr_receipt){0, 0};
    int64_t word = atomic_load(&ring->control->charged);
    while (!sr_swap(&ring->control->charged, &word, with_more(word, rows))) {}
    notify_writers(ring);
    return (sr_receipt){rows, tag_of(word)};
}

void sr_refund(const sr_ring *ring, sr_receipt *receipt) {
    int64_t word = atomic_load(&ring->control->charged), rows = receipt->rows;
    receipt->rows = 0;
    while (rows && tag_of(word) == receipt->tag &&
           !sr_swap(&ring->control->charged, &word, with_more(word, -rows))) {}
    if (rows) notify_learners(ring);
}

/* False if there has been a clear since `floor` was the floor. */
static bool add_unless_cleared(const sr_ring *ring, _Atomic int64_t *count, int64_t rows,
                               int64_t floor) {
    int64_t word = atomic_load(count);
    while (!sr_is_clearing(ring) && sr_floor(ring) == floor) {
        SR_PAUSE("add.crediting");
        if (sr_swap(count, &word, (int64_t)((uint64_t)word + (uint64_t)rows))) return true;
    }
    return false;
}

/* A writer's share of half the rows that are left until either side's wait begins or ends. */
static int64_t size_of_lot(const sr_ring *ring) {
    if (shared_count(ring) < ring->min_size) return 0;
    double balance = owed(ring, most_inserted(ring), sr_charged(ring));
    bool learners_wait =
        balance < -ring->tolerance || sr_is_awaited(&ring->control->events[SR_MAY_SAMPLE]);
    double limit = learners_wait ? -ring->tolerance : ring->tolerance;
    double writers = sr_load(&ring->control->slots_used, relaxed);
    double share = (limit - balance) / ring->ratio / 2 / writers;
    if (share > LARGEST_LOT) return LARGEST_LOT;
    return share > 0 ? (int64_t)share : 0;
}

/* False if the rows must go to the shared count. */
static bool credit_to_subtotal(const sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    _Atomic uint64_t *own = claimer->subtotals->counts;
    uint64_t credited = sr_load(&own[SR_CREDITED], relaxed) + (uint64_t)claimer->uncredited;
    uint64_t allowance = sr_load(&own[SR_ALLOWANCE], relaxed);
    if (credited > allowance) {
        int64_t lot = claimer->crowded ? size_of_lot(ring) : 0;
        if (lot <= claimer->uncredited) return false;
        if (!add_unless_cleared(ring, &ring->control->granted, lot, claimer->floor)) return false;
        SR_PAUSE("add.granted");
        sr_store(&own[SR_ALLOWANCE], allowance + (uint64_t)lot, relaxed); /* B1 */
    }
    sr_store(&own[SR_CREDITED], credited, release); /* B2 */
    return true;
}

void sr_credit(const sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    bool is_done = ring->ratio == 0 ? shared_count(ring) >= ring->min_size
                                    : claimer->subtotals && credit_to_subtotal(claimer);
    if (!is_done)
        add_unless_cleared(ring, &ring->control->inserted, claimer->uncredited, claimer->floor);
    notify_learners(ring);
}

/* The rows inserted, or -1 while they are fewer than the limiter's least. */
static int64_t inserted_if_enough(const sr_ring *ring) {
    int64_t word = atomic_load(&ring->control->inserted);
    while ((word & SR_ID_BITS) < ring->min_size) {
        if (sr_is_clearing(ring) || sr_counts(ring).held < ring->min_size) return -1;
        /* A writer that is killed inside a call never credits the rows that it has committed. */
        int64_t enough = tag_of(word) | ring->min_size;
        if (sr_swap(&ring->control->inserted, &word, enough)) word = enough;
    }
    return (word & SR_ID_BITS) + in_subtotals(ring);
}

/* A clear resets the rows inserted first, and this loads them last. So if the swap succeeds, both
 * counts are from after the last clear, or else that clear has yet to reset the charge. */
bool sr_admit(const sr_ring *ring, int64_t rows, sr_receipt *receipt) {
    if (ring->ratio == 0) return inserted_if_enough(ring) >= 0;
    int64_t word = atomic_load(&ring->control->charged);
    do {
        int64_t inserted = inserted_if_enough(ring);
        if (inserted < 0 || owed(ring, inserted, word & SR_ID_BITS) < -ring->tolerance)
            return false;
        SR_PAUSE("draw.admitting");
    } while (!sr_swap(&ring->control->charged, &word, with_more(word, rows)));
    *receipt = (sr_receipt){rows, tag_of(word)};
    notify_writers(ring);
    return true;
}
