/* A member that has passed a row finds it again once it hears that rows have been given back. */
#include "rows.h"

#define SEAT 0

static sr_member member_of(int index) {
    return (sr_member){sr_ack_group_at(&ring, 0), SEAT, index};
}

void set_up(void) {
    open_ring((ring_options){.capacity = 2, .has_groups = true, .has_ack_group = true});
    sr_take_offered(&ring, member_of(1), add_row(0));
}

static void holder(int index) { sr_give_back(&ring, member_of(1), &(int64_t){0}, 1); }

static void other(int index) {
    for (int i = 0; i < 3; i++) {
        if (!sr_times_returned(member_of(2))) continue;
        int64_t id;
        size_t found = sr_list_owned(&ring, member_of(SR_RETURNED), &id, 1);
        expect(found == 1, "a returned row was never found");
    }
}

scenario_thread *const threads[MODEL_THREADS] = {holder, other};

void check(void) {}
