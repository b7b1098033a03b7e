#include "write.h"

#include <stdlib.h>

#include "bytes.h"
#include "frames.h"

sr_status sr_writer_open(sr_writer *writer, const sr_ring *ring, size_t slot) {
    size_t room = 1;
    for (size_t f = 0; f < ring->field_count; f++)
        if (ring->fields[f].outer > 1) room += ring->fields[f].size;
    *writer =
        (sr_writer){.stacks = malloc(ring->field_count * sizeof(char *)), .scratch = malloc(room)};
    sr_claimer_open(&writer->claimer, ring, slot);
    return writer->stacks && writer->scratch ? SR_OK : SR_NO_MEMORY;
}

void sr_writer_free(sr_writer *writer) {
    free(writer->stacks);
    free(writer->scratch);
}

static inline const char *value_of(const sr_writer *writer, size_t field) {
    return writer->columns[field] + writer->index * writer->claimer.ring->fields[field].size;
}

static inline void select_row(sr_writer *writer, char *const *columns, size_t index) {
    const sr_ring *ring = writer->claimer.ring;
    char *room = writer->scratch;
    writer->columns = columns;
    writer->index = index;
    for (size_t f = 0; ring->stack && f < ring->field_count; f++) {
        const sr_field *field = &ring->fields[f];
        writer->stacks[f] = value_of(writer, f);
        if (field->outer > 1) {
            sr_split_stack(field, ring->stack, writer->stacks[f], room);
            writer->stacks[f] = room;
            room += field->size;
        }
    }
}

/* Frames are numbered through obs, then through next_obs. */
static const char *frame_of(const sr_writer *writer, size_t leaf, size_t frame) {
    const sr_ring *ring = writer->claimer.ring;
    size_t size = ring->fields[leaf].outer * ring->fields[leaf].inner;
    return frame < ring->stack
               ? writer->stacks[leaf] + frame * size
               : writer->stacks[ring->next_obs + leaf] + (frame - ring->stack) * size;
}

/* Compares a frame of the step with a stored record, or without one with its frame `other`. */
static bool same_frame(const sr_writer *writer, size_t frame, const sr_row *record, size_t other) {
    const sr_ring *ring = writer->claimer.ring;
    for (size_t leaf = 0; leaf < ring->obs_count; leaf++) {
        const sr_field *field = &ring->fields[leaf];
        if (!field->outer) continue;
        const char *against =
            record ? (const char *)record + field->offset : frame_of(writer, leaf, other);
        if (memcmp(frame_of(writer, leaf, frame), against, field->outer * field->inner))
            return false;
    }
    return true;
}

static void store_frame(const sr_writer *writer, size_t frame) {
    const sr_ring *ring = writer->claimer.ring;
    for (size_t leaf = 0; leaf < ring->obs_count; leaf++) {
        const sr_field *field = &ring->fields[leaf];
        if (field->outer)
            memcpy((char *)writer->claimer.row + field->offset, frame_of(writer, leaf, frame),
                   field->outer * field->inner);
    }
}

/* Compares the step's obs with the next_obs of step `id`, and lists the latter's frames. */
static SR_INLINE sr_comparison compare(const sr_writer *writer, const sr_row *row, int64_t id,
                                       int64_t *frames) {
    const sr_ring *ring = writer->claimer.ring;
    if (!sr_is_step(row, id)) return SR_OVERWRITTEN;
    SR_PAUSE("add.comparing");
    bool same = true;
    for (size_t leaf = 0; leaf < ring->obs_count && same; leaf++) {
        const sr_field *field = &ring->fields[ring->next_obs + leaf];
        same = field->outer ||
               sr_same(value_of(writer, leaf), (const char *)row + field->offset, field->size);
    }
    for (size_t j = 0; j < ring->stack && same; j++) {
        frames[j] = sr_frame_id(row, id, ring->stack + j);
        const sr_row *record = sr_row_of(ring, frames[j]);
        if (!sr_has_frame(record, frames[j])) return SR_OVERWRITTEN;
        same = same_frame(writer, j, record, 0);
        if (!sr_unchanged(record, frames[j])) return SR_OVERWRITTEN;
    }
    return !sr_unchanged(row, id) ? SR_OVERWRITTEN : same ? SR_SAME : SR_DIFFERENT;
}

/* Finds or writes a record for every frame but the last. `continues` says that those of obs are
 * listed already; they are written afresh if they are about to be overwritten. */
static sr_status place_frames(sr_writer *writer, int64_t *frames, bool continues) {
    const sr_ring *ring = writer->claimer.ring;
    size_t stack = ring->stack;
    int64_t margin = ring->capacity / 4 > (int64_t)stack ? ring->capacity / 4 : (int64_t)stack;
    int64_t oldest_safe = sr_head(ring) - ring->capacity + margin;
    for (size_t j = 0; j < stack && continues; j++) continues = frames[j] >= oldest_safe;

    for (size_t j = continues ? stack : 0; j < 2 * stack - 1; j++) {
        if (j >= stack && same_frame(writer, j, NULL, j - stack + 1)) {
            frames[j] = frames[j - stack + 1];
        } else if (j && same_frame(writer, j, NULL, j - 1)) { /* padding */
            frames[j] = frames[j - 1];
        } else {
            sr_status status = sr_claim(&writer->claimer, SR_FRAME);
            if (status != SR_OK) return status;
            store_frame(writer, j);
            sr_commit(&writer->claimer, SR_FRAME, 0);
            frames[j] = writer->claimer.id;
            writer->records++;
        }
    }
    return SR_OK;
}

static inline void store_fields(const sr_ring *ring, char *row, char *const *columns,
                                size_t index) {
    const sr_field *field = ring->fields, *end = field + ring->field_count;
    for (; field < end; field++, columns++) {
        size_t size = field->size;
        if (field->outer) continue;
        if (size == 1) row[field->offset] = (*columns)[index];
        else sr_copy(row + field->offset, *columns + index * size, size);
        SR_PAUSE("add.copying");
    }
}

sr_status sr_write(sr_writer *writer, char *const *columns, size_t index, int64_t *stream,
                   float mass) {
    sr_claimer *claimer = &writer->claimer;
    const sr_ring *ring = claimer->ring;
    int64_t frames[2 * SR_MAX_STACK], last = *stream;
    select_row(writer, columns, index);
    sr_row *previous = last >= 0 ? sr_row_at(ring, sr_near_position(claimer, last)) : NULL;
    sr_comparison found = previous ? compare(writer, previous, last, frames)
                          : last == SR_STREAM_CUT || last == SR_STREAM_GAP ? SR_OVERWRITTEN
                                                                           : SR_DIFFERENT;
    bool mismatched = previous && found == SR_DIFFERENT;
    bool linked = found == SR_SAME || (mismatched && writer->by_flags);

    sr_status status = ring->stack ? place_frames(writer, frames, found == SR_SAME) : SR_OK;
    if (status == SR_OK) status = sr_claim(claimer, SR_STEP);
    if (status != SR_OK) return status;
    sr_row *row = claimer->row;
    int64_t id = claimer->id;
    row->back = linked ? sr_distance(id, last) : found == SR_OVERWRITTEN ? SR_FAR : 0;
    store_fields(ring, (char *)row, columns, index);
    if (ring->stack) {
        frames[2 * ring->stack - 1] = id;
        for (size_t j = 0; j < 2 * ring->stack; j++) sr_set_frame_id(row, id, j, frames[j]);
        store_frame(writer, 2 * ring->stack - 1);
    }
    sr_commit(claimer, SR_STEP, mass);

    if (linked) {
        int64_t unlinked = ~last;
        sr_swap(&previous->next, &unlinked, id); /* W7 */
        SR_PAUSE("add.linked");
    }
    *stream = sr_ends_episode(ring, columns, index) ? SR_STREAM_ENDED(id) : id;
    if (found == SR_SAME) writer->matched++;
    else if (mismatched) writer->mismatched++;
    else writer->gaps += last == SR_STREAM_GAP;
    writer->steps++;
    writer->records++;
    return SR_OK;
}

sr_comparison sr_compare(sr_writer *writer, char *const *columns, size_t index, int64_t id) {
    int64_t frames[SR_MAX_STACK];
    select_row(writer, columns, index);
    return compare(writer, sr_row_of(writer->claimer.ring, id), id, frames);
}
