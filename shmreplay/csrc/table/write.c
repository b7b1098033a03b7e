#include "write.h"

#include "events.h"
#include "limiter.h"
#include "tree.h"

sr_status sr_write_row(sr_writer *writer, size_t index, int64_t *stream, float mass) {
    sr_claimer *claimer = &writer->claimer;
    int64_t last = *stream;
    sr_choose_values(writer, index, SR_ROW);
    sr_status status = sr_open_record(writer, SR_ROW);
    if (status == SR_NOT_KEPT) *stream = SR_NOWHERE;
    if (status != SR_OK) return status;
    claimer->row->back =
        last >= 0 ? sr_distance(claimer->id, last) : sr_back_to_nothing(writer, last);
    if (last >= 0) sr_guess_next(writer, last);
    sr_store_fields(writer, index);
    if ((status = sr_commit(claimer, SR_ROW, mass)) != SR_OK) return status;
    if (last >= 0)
        sr_link(writer, sr_record_at(claimer->ring, sr_near_position(claimer, last)), last);
    writer->links.joined += last >= 0;
    *stream = sr_last_id(writer);
    return SR_OK;
}

void sr_account(sr_writer *writer, int64_t rows, float largest) {
    sr_claimer *claimer = &writer->claimer;
    const sr_ring *ring = claimer->ring;
    writer->rows += rows;
    if (ring->tree_count) {
        sr_end(claimer);
        sr_note_mass(ring, largest);
    }
    sr_note_links(ring, claimer->slot, writer->links);
    writer->links = (sr_links){0, 0};
    if (ring->min_size) sr_credit(claimer);
    claimer->uncredited = 0;
    sr_event *came = &ring->control->events[SR_ROWS_CAME];
    if (sr_is_awaited(came) && sr_is_due(came, sr_head(ring))) sr_wake_waiters(came);
}
