/* Two members of a group take rows that share a word of undelivered bits, and hand some of them to
 * their callers. Afterwards a checkpoint would count just those as delivered.
 *
 * A bit names no id. So where a row was overwritten before its member had finished with the
 * bit, a checkpoint may repeat the next row. It must never lose one. */
#include "rows.h"
#include "table/groups.h"

#define CAPACITY 2
#define SEAT 0
#define IDS 16

static bool kept[IDS], delivered[IDS], overtaken[CAPACITY];
static int64_t adds_begun;

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .has_groups = true});
    sr_activate_seat(&ring, SEAT);
    memset(kept, 0, sizeof kept);
    memset(delivered, 0, sizeof delivered);
    memset(overtaken, 0, sizeof overtaken);
    adds_begun = 0;
}

static void writer(int index) {
    for (int i = 0; i < 5; i++) {
        adds_begun++;
        add_row(index);
    }
}

static void member(int index) {
    for (int i = 0; i < 6; i++) {
        int64_t id = take_for_group(id_at(choose(CAPACITY)), SEAT);
        if (id < 0) continue;
        if (choose(2)) {
            kept[id] = true;
        } else {
            sr_set_undelivered(&ring, SEAT, &id, 1, false);
            delivered[id] = true;
        }
        if (adds_begun > id + CAPACITY) overtaken[id % CAPACITY] = true;
    }
}

scenario_thread *const threads[MODEL_THREADS] = {writer, member, member};

void check(void) {
    check_reads();
    int64_t kept_rows = 0;
    for (int id = 0; id < IDS; id++) kept_rows += kept[id];
    expect(ring.groups[SEAT].undelivered == kept_rows, "the count of undelivered rows is wrong");
    for (size_t position = 0; position < CAPACITY; position++) {
        int64_t id = id_at(position);
        bool counted = sr_delivered(&ring, position, 1 << SEAT);
        expect(!(kept[id] && counted), "a checkpoint would lose a row");
        if (overtaken[position]) continue;
        expect(!(delivered[id] && !counted), "a checkpoint would repeat a row");
    }
}
