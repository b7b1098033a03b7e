/* Members of an acknowledging group take rows, and acknowledge them or give them back. */
#include "rows.h"

#define CAPACITY 2
#define SEAT 0
#define IDS 16

static bool added[IDS], done[IDS];
static int holders[IDS];

static sr_marking marking_of(int index) {
    sr_marking marking = sr_marking_for(SEAT, true);
    marking.member = (sr_member){sr_ack_group_at(&ring, 0), SEAT, index + 1};
    return marking;
}

void set_up(void) {
    open_ring((ring_options){.capacity = CAPACITY, .has_groups = true, .has_ack_group = true});
    sr_activate_seat(&ring, SEAT);
    memset(added, 0, sizeof added);
    memset(done, 0, sizeof done);
    memset(holders, 0, sizeof holders);
    added[add_row(0)] = true;
}

static void writer(int index) {
    for (int i = 0; i < 3; i++) {
        int64_t id = add_row(index);
        if (id >= 0) added[id] = true;
    }
}

static void work_on(size_t position, int index, bool finishes) {
    sr_marking marking = marking_of(index);
    int64_t id = read_and_mark(id_at(position), marking);
    if (id < 0) return;
    expect(!done[id], "a row was delivered after it was done");
    expect(!holders[id]++, "a row is with two members");
    id_at(position); /* a chance for the others */
    holders[id]--;
    done[id] = finishes;
    uint8_t was_ours = true;
    if (finishes) sr_acknowledge(&ring, marking.member, &id, &was_ours, 1);
    else if (choose(2)) sr_give_back(&ring, marking.member, &id, 1);
    else sr_give_back_all(&ring, marking.member);
    expect(was_ours, "a row is with two members");
}

static void member(int index) {
    for (int i = 0; i < 4; i++) work_on(choose(CAPACITY), index, choose(3));
}

scenario_thread *const threads[MODEL_THREADS] = {writer, member, member};

void check(void) {
    for (size_t position = 0; position < CAPACITY; position++) work_on(position, 3, true);
    check_reads();
    for (int id = 0; id < IDS; id++) expect(done[id] == added[id], "a job was lost");
}
