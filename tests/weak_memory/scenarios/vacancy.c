/* A scan that skips empty stretches covers every id below the head that it began with, whether that
 * is a row by then or only reserved. The ids cross from one stretch of 256 into the next. */
#include "rows.h"
#include "table/vacancy.h"

#define CAPACITY 272

static int64_t first_id;

void set_up(void) {
    first_id = 253 + choose(4);
    open_ring((ring_options){
        .capacity = CAPACITY, .has_census = true, .first_id = first_id, .has_logs = choose(2)});
}

static void writer(int index) {
    for (int i = 0; i < 2; i++) add_rows(index, 1 + choose(2));
}

static void scan_once(void) {
    int64_t head = sr_head(&ring);
    size_t covered = 0;
    sr_span span = sr_span_between(&ring, first_id, head);
    for (sr_scan scan = sr_scan_rows(&ring, span); sr_scan_next(&ring, &scan);)
        covered += scan.stop - scan.start;
    expect(covered == span.count, "a scan passed over an id");
}

static void scanner(int index) {
    for (int i = 0; i < 8; i++) scan_once();
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, scanner, scanner};

void check(void) {
    check_sums();
    sr_scan whole = sr_scan_rows(&ring, (sr_span){0, CAPACITY});
    expect(whole.skips, "the ring is too small for scans to skip");
}
