#include "steps.h"

#include <stdlib.h>

#include "../table/stacks.h"
#include "../table/values.h"

sr_status sr_steps_open(sr_step_writer *writer, const sr_roles *roles, bool by_flags) {
    const sr_ring *ring = writer->base.claimer.ring;
    size_t room = 1;
    for (size_t f = 0; f < ring->field_count; f++)
        if (ring->fields[f].outer > 1) room += ring->fields[f].size;
    writer->roles = *roles;
    writer->by_flags = by_flags;
    writer->stacks = malloc(ring->field_count * sizeof(char *));
    writer->scratch = malloc(room);
    return writer->stacks && writer->scratch ? SR_OK : SR_NO_MEMORY;
}

void sr_steps_free(sr_step_writer *writer) {
    free(writer->stacks);
    free(writer->scratch);
}

static inline const char *value_of(const sr_step_writer *writer, size_t field) {
    return writer->base.columns[field] +
           writer->index * writer->base.claimer.ring->fields[field].size;
}

static inline void select_row(sr_step_writer *writer, size_t index, size_t stack) {
    const sr_ring *ring = writer->base.claimer.ring;
    char *room = writer->scratch;
    writer->index = index;
    for (size_t f = 0; stack && f < ring->field_count; f++) {
        const sr_field *field = &ring->fields[f];
        writer->stacks[f] = value_of(writer, f);
        if (field->outer > 1) {
            sr_split_stack(field, stack, writer->stacks[f], room);
            writer->stacks[f] = room;
            room += field->size;
        }
    }
}

/* Frames are numbered through obs, then through next_obs. */
static const char *frame_of(const sr_step_writer *writer, size_t leaf, size_t frame) {
    const sr_ring *ring = writer->base.claimer.ring;
    size_t size = ring->fields[leaf].outer * ring->fields[leaf].inner;
    return frame < ring->stack
               ? writer->stacks[leaf] + frame * size
               : writer->stacks[writer->roles.next_obs + leaf] + (frame - ring->stack) * size;
}

static bool same_values(const sr_value *one, const sr_value *other) {
    return one->size == other->size &&
           (one->data == other->data || !memcmp(one->data, other->data, one->size));
}

/* Compares a frame of the step with stored record `id`, or without one with its frame `other`. */
static bool same_frame(const sr_step_writer *writer, size_t frame, const sr_record *record,
                       int64_t id, size_t other) {
    const sr_ring *ring = writer->base.claimer.ring;
    bool same = true;
    for (size_t leaf = 0; leaf < writer->roles.obs_count && same; leaf++) {
        const sr_field *field = &ring->fields[leaf];
        if (!field->outer) continue;
        const void *own = frame_of(writer, leaf, frame);
        const void *against =
            record ? (const char *)record + field->offset : frame_of(writer, leaf, other);
        same = !field->in_heap ? !memcmp(own, against, field->outer * field->inner)
               : record        ? sr_value_equals(ring, field, record, id, own)
                               : same_values(own, against);
    }
    return same;
}

/* Claims a record for one of the step's frames, and stores that in it. */
static SR_INLINE sr_status open_record(sr_step_writer *writer, unsigned state, size_t frame,
                                       size_t stack) {
    const sr_ring *ring = writer->base.claimer.ring;
    const sr_field *fields = ring->fields;
    sr_choose_values(&writer->base, writer->index, state);
    for (size_t leaf = 0; stack && leaf < writer->roles.obs_count; leaf++)
        if (fields[leaf].outer && fields[leaf].in_heap)
            writer->base.heap.values[sr_place_in_heap(ring, &fields[leaf])] =
                (const sr_value *)frame_of(writer, leaf, frame);
    sr_status status = sr_open_record(&writer->base, state);
    for (size_t leaf = 0; stack && status == SR_OK && leaf < writer->roles.obs_count; leaf++)
        if (fields[leaf].outer && !fields[leaf].in_heap)
            memcpy((char *)writer->base.claimer.row + fields[leaf].offset,
                   frame_of(writer, leaf, frame), fields[leaf].outer * fields[leaf].inner);
    return status;
}

/* Compares the step's obs with the next_obs of step `id`, and lists the latter's frames. */
static SR_INLINE sr_comparison compare(const sr_step_writer *writer, const sr_record *row,
                                       int64_t id, int64_t *frames, size_t stack) {
    const sr_ring *ring = writer->base.claimer.ring;
    if (!sr_has_frame(ring, row, id)) return SR_UNKNOWN;
    SR_PAUSE("add.comparing");
    bool same = true;
    for (size_t leaf = 0; leaf < writer->roles.obs_count && same; leaf++) {
        const sr_field *field = &ring->fields[writer->roles.next_obs + leaf];
        const void *own = value_of(writer, leaf);
        same = !field->apart ? sr_same(own, (const char *)row + field->offset, field->size)
                             : field->outer || sr_value_equals(ring, field, row, id, own);
    }
    for (size_t j = 0; j < stack && same; j++) {
        frames[j] = sr_frame_id(ring, row, id, stack + j);
        const sr_record *record = sr_record_of(ring, frames[j]);
        if (!sr_has_frame(ring, record, frames[j])) return SR_UNKNOWN;
        same = same_frame(writer, j, record, frames[j], 0);
        if (!sr_unchanged(record, frames[j])) return SR_UNKNOWN;
    }
    return !sr_unchanged(row, id) ? SR_UNKNOWN : same ? SR_SAME : SR_DIFFERENT;
}

/* Finds or writes a record for every frame but the last. `continues` says that those of obs are
 * listed already; they are written afresh if they are about to be overwritten. */
static sr_status place_frames(sr_step_writer *writer, int64_t *frames, bool continues) {
    const sr_ring *ring = writer->base.claimer.ring;
    size_t stack = ring->stack;
    int64_t margin = ring->capacity / 4 > (int64_t)stack ? ring->capacity / 4 : (int64_t)stack;
    int64_t oldest_safe = sr_head(ring) - ring->capacity + margin;
    for (size_t j = 0; j < stack && continues; j++)
        continues =
            frames[j] >= oldest_safe &&
            !(ring->heap.blocks && sr_blocks_in_danger(ring, sr_record_of(ring, frames[j])));

    for (size_t j = continues ? stack : 0; j < 2 * stack - 1; j++) {
        if (j >= stack && same_frame(writer, j, NULL, 0, j - stack + 1)) {
            frames[j] = frames[j - stack + 1];
        } else if (j && same_frame(writer, j, NULL, 0, j - 1)) { /* padding */
            frames[j] = frames[j - 1];
        } else {
            sr_status status = open_record(writer, SR_FRAME, j, stack);
            if (status == SR_OK) status = sr_commit(&writer->base.claimer, SR_FRAME, 0);
            if (status != SR_OK) return status;
            frames[j] = writer->base.claimer.id;
            writer->frame_records++;
        }
    }
    return SR_OK;
}

/* The step that ended the stream's last episode, if the next one is to be linked to it; or -1. */
static inline int64_t episode_before(const sr_ring *ring, int64_t stream, int64_t id) {
    int64_t ended = SR_STREAM_ENDED(stream);
    if (ended < 0 || ended & (SR_STREAM_DOUBT | SR_STREAM_SEVERED) || !ring->links_episodes)
        return -1;
    return sr_distance(id, ended & SR_ID_BITS) == SR_FAR ? -1 : ended & SR_ID_BITS;
}

static SR_INLINE sr_status write_step(sr_step_writer *writer, size_t index, int64_t *stream,
                                      float mass, size_t stack) {
    sr_claimer *claimer = &writer->base.claimer;
    const sr_ring *ring = claimer->ring;
    int64_t frames[2 * SR_MAX_STACK], last = *stream;
    select_row(writer, index, stack);
    sr_record *previous = last >= 0 ? sr_record_at(ring, sr_near_position(claimer, last)) : NULL;
    sr_comparison found = previous ? compare(writer, previous, last, frames, stack) : SR_UNKNOWN;
    bool linked = sr_continues(found, writer->by_flags);

    sr_status status = stack ? place_frames(writer, frames, found == SR_SAME) : SR_OK;
    if (status == SR_OK) status = open_record(writer, SR_ROW, 2 * stack - 1, stack);
    if (status == SR_NOT_KEPT)
        *stream = sr_ends_episode(writer, index) ? SR_STREAM_ENDED(SR_NOWHERE) : SR_NOWHERE;
    if (status != SR_OK) return status;
    sr_record *row = claimer->row;
    int64_t id = claimer->id, before = previous ? -1 : episode_before(ring, last, id);
    if (linked) row->back = sr_distance(id, last);
    else if (previous) row->back = found == SR_UNKNOWN ? SR_FAR : 0;
    else if (before >= 0) row->back = SR_FIRST | sr_distance(id, before);
    else row->back = sr_back_to_nothing(&writer->base, last);
    bool ends = sr_ends_episode(writer, index);
    if (linked && !ends) sr_guess_next(&writer->base, last);
    sr_store_fields(&writer->base, index);
    if (stack) {
        frames[2 * stack - 1] = id;
        for (size_t j = 0; j < 2 * stack; j++) sr_set_frame_id(ring, row, id, j, frames[j]);
    }
    if ((status = sr_commit(claimer, SR_ROW, mass)) != SR_OK) return status;

    if (linked) sr_link(&writer->base, previous, last);
    else if (before >= 0) sr_link(&writer->base, sr_record_of(ring, before), before);
    writer->base.links.joined += linked;
    if (found == SR_SAME) writer->matched++;
    else if (found == SR_DIFFERENT) {
        writer->mismatched++;
        writer->base.links.broken += !linked;
    }
    id = sr_last_id(&writer->base);
    *stream = ends ? SR_STREAM_ENDED(id) : id;
    return SR_OK;
}

/* Without frames, the compiler can leave out everything that deals with them. */
sr_status sr_write_step(sr_step_writer *writer, size_t index, int64_t *stream, float mass) {
    size_t stack = writer->base.claimer.ring->stack;
    return stack ? write_step(writer, index, stream, mass, stack)
                 : write_step(writer, index, stream, mass, 0);
}

sr_comparison sr_compare(sr_step_writer *writer, size_t index, int64_t id) {
    int64_t frames[SR_MAX_STACK];
    size_t stack = writer->base.claimer.ring->stack;
    select_row(writer, index, stack);
    return compare(writer, sr_record_of(writer->base.claimer.ring, id), id, frames, stack);
}
