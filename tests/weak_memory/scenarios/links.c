/* Two streams grow while a reader follows their links. Half of the schedules go round the ring. */
#include "rows.h"
#include "table/links.h"

#define ROWS_EACH 3
#define IDS 32

static bool laps;
static int64_t successors[IDS], followed[IDS]; /* by the id that the link leaves; 0 for none */

void set_up(void) {
    laps = choose(2);
    open_ring((ring_options){.capacity = laps ? 3 : 2 * ROWS_EACH});
    memset(successors, 0, sizeof successors);
    memset(followed, 0, sizeof followed);
}

static void writer(int index) {
    int64_t last = add_row(index);
    for (int i = 1; i < ROWS_EACH; i++) last = successors[last] = add_row(index);
}

static void follower(int index) {
    for (int i = 0; i < 6; i++) {
        sr_place place;
        if (!sr_visit_position(&ring, choose(3), &place) || place.next < 0) continue;
        int64_t from = place.id;
        bool may_be_a_guess = place.back; /* a stream's first row has none */
        bool arrived = sr_forward(&ring, &place, false);
        expect(arrived || laps || may_be_a_guess, "a link leads to no row");
        if (arrived) followed[from] = place.id;
    }
}

scenario_thread *const threads[MODEL_THREADS] = {writer, writer, follower};

void check(void) {
    for (int id = 0; id < IDS && !laps; id++)
        expect(!successors[id] || sr_record_of(&ring, id)->next == successors[id], "a link was lost");
    for (int id = 0; id < IDS; id++)
        expect(!followed[id] || followed[id] == successors[id], "a link joins two streams");
}
