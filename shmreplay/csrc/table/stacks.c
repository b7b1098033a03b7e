#include "stacks.h"

#include "bytes.h"
#include "disk.h"

bool sr_frames_held(const sr_ring *ring, const sr_record *row, int64_t id) {
    for (size_t frame = 0; frame < 2 * ring->stack; frame++) {
        int64_t frame_id = sr_frame_id(ring, row, id, frame);
        if (!sr_has_frame(ring, sr_record_of(ring, frame_id), frame_id)) return false;
    }
    return true;
}

/* Four grey frames on the last axis are common enough for loops that the compiler can vectorize. */
static bool is_four_grey(const sr_field *field, size_t stack) {
    return field->inner == 1 && stack == 4;
}

static void join_four(const char *const *frames, char *restrict out, size_t pixels) {
    const char *a = frames[0], *b = frames[1], *c = frames[2], *d = frames[3];
    for (size_t p = 0; p < pixels; p++) {
        out[4 * p] = a[p];
        out[4 * p + 1] = b[p];
        out[4 * p + 2] = c[p];
        out[4 * p + 3] = d[p];
    }
}

static void split_four(const char *restrict from, char *restrict a, char *restrict b,
                       char *restrict c, char *restrict d, size_t pixels) {
    for (size_t p = 0; p < pixels; p++) {
        a[p] = from[4 * p];
        b[p] = from[4 * p + 1];
        c[p] = from[4 * p + 2];
        d[p] = from[4 * p + 3];
    }
}

void sr_join_stack(const sr_field *field, size_t stack, const char *const *frames, char *out) {
    size_t inner = field->inner, outer = field->outer;
    if (is_four_grey(field, stack)) join_four(frames, out, outer);
    else
        for (size_t j = 0; j < stack; j++)
            for (size_t o = 0; o < outer; o++)
                sr_copy(out + (o * stack + j) * inner, frames[j] + o * inner, inner);
}

bool sr_read_stack(const sr_ring *ring, const sr_field *field, const sr_record *row, int64_t id,
                   sr_arena *arena, char *out) {
    size_t stack = ring->stack;
    const char *frames[SR_MAX_STACK];
    int64_t ids[SR_MAX_STACK];
    for (size_t j = 0; j < stack; j++) {
        ids[j] = sr_frame_id(ring, row, id, field->late ? stack + j : j);
        const sr_record *record = sr_record_of(ring, ids[j]);
        if (!sr_has_frame(ring, record, ids[j])) return false;
        frames[j] = (const char *)record + field->offset;
        if (field->in_heap) sr_read_value(ring, field, record, ids[j], arena, (sr_value *)out + j);
        else sr_expect(ring, frames[j], field->outer * field->inner);
    }
    SR_PAUSE("read.frames");
    if (stack && !field->in_heap) sr_join_stack(field, stack, frames, out);
    for (size_t j = 0; j < stack; j++)
        if (!sr_unchanged((const sr_record *)(frames[j] - field->offset), ids[j])) return false;
    return true;
}

void sr_split_stack(const sr_field *field, size_t stack, const char *from, char *to) {
    size_t inner = field->inner, outer = field->outer;
    if (is_four_grey(field, stack))
        split_four(from, to, to + outer, to + 2 * outer, to + 3 * outer, outer);
    else
        for (size_t j = 0; j < stack; j++)
            for (size_t o = 0; o < outer; o++)
                sr_copy(to + (j * outer + o) * inner, from + (o * stack + j) * inner, inner);
}
