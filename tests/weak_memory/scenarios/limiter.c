/* The limiter's counts across a clear: what came before it is forgotten, and what came after it is
 * kept, even though a writer that helps with the clear may be late. */
#include "rows.h"
#include "table/floor.h"

#define MIN_SIZE 1

static sr_receipt old_receipt;
static bool refunds;
static int64_t charges, charges_after_the_clear;

void set_up(void) {
    open_ring((ring_options){.capacity = 8, .min_size = MIN_SIZE, .crowded = choose(2)});
    add_row(0);
    expect(sr_admit(&ring, 1, &old_receipt), "the first batch was refused");
    refunds = choose(2);
    charges = charges_after_the_clear = 0;
}

static void writer(int index) {
    for (int i = 0; i < 2; i++) add_row(index);
}

static void clearer(int index) { sr_clear(&ring); }

static void learner(int index) {
    for (int i = 0; i < 6; i++) {
        bool cleared = sr_floor(&ring) > 0 && !sr_is_clearing(&ring);
        sr_receipt receipt;
        if (!sr_admit(&ring, 1, &receipt)) continue;
        charges++;
        charges_after_the_clear += cleared;
    }
    if (refunds) sr_refund(&ring, &old_receipt);
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, clearer, learner};

void check(void) {
    expect(sr_charged(&ring) >= charges_after_the_clear,
           refunds ? "a refund crossed the clear" : "a charge after the clear was lost");
    expect(sr_charged(&ring) <= charges, "a charge outlived the clear");
    /* A learner that finds enough rows credits MIN_SIZE of them, which their writers may do again.
     */
    int64_t held = sr_counts(&ring).held;
    expect(sr_inserted(&ring) >= held, "a credit after the clear was lost");
    expect(sr_inserted(&ring) <= (held ? held + MIN_SIZE : 0), "a credit outlived the clear");
}
