#include "gather.h"

#include "bytes.h"
#include "disk.h"
#include "stacks.h"
#include "units.h"

#define USUAL_VALUE 2048 /* a guess at the bytes of one in the heap */

void sr_measure(const sr_ring *ring, sr_reading *reading) {
    size_t start = ring->stride, stop = SR_RECORD_HEADER;
    for (size_t f = 0; f < ring->field_count; f++) {
        const sr_field *field = &ring->fields[f];
        reading->lacks_stack |= field->outer && !reading->columns[f];
        if (!reading->columns[f]) continue;
        size_t end = field->apart ? ring->stride : field->offset + field->size;
        if (field->offset < start) start = field->outer ? 0 : field->offset;
        if (end > stop) stop = end;
        reading->bytes += field->in_heap ? USUAL_VALUE : field->size;
    }
    reading->start = start < 128 || start > stop ? 0 : start;
    reading->stop = stop;
}

static SR_INLINE void copy_field(char *column, const sr_field *field, size_t size,
                                 const sr_pick *picks, size_t count) {
    size_t offset = field->offset;
    bool late = field->late;
    for (const sr_pick *pick = picks; pick < picks + count; pick++)
        sr_copy(column + pick->index * size,
                (const char *)(late ? pick->late_row : pick->row) + offset, size);
}

static void copy_plain(const sr_ring *ring, char *const *columns, sr_pick *picks, size_t count) {
    for (size_t f = 0; f < ring->field_count; f++) {
        const sr_field *field = &ring->fields[f];
        if (!columns[f] || field->apart) continue;
        if (field->size == 1) copy_field(columns[f], field, 1, picks, count);
        else if (field->size == 4) copy_field(columns[f], field, 4, picks, count);
        else if (field->size == 8) copy_field(columns[f], field, 8, picks, count);
        else copy_field(columns[f], field, field->size, picks, count);
        if (f == 0) SR_PAUSE("read.copying");
    }
}

static void copy_apart(const sr_ring *ring, const sr_reading *reading, sr_pick *pick) {
    char *const *columns = reading->columns;
    if (reading->lacks_stack) pick->ok = sr_frames_held(ring, pick->row, pick->id);
    for (size_t f = 0; (ring->stack || reading->arenas) && f < ring->field_count && pick->ok; f++) {
        const sr_field *field = &ring->fields[f];
        if (!columns[f] || !(field->outer || field->in_heap)) continue;
        const sr_record *row = field->late ? pick->late_row : pick->row;
        int64_t id = field->late ? pick->late_id : pick->id;
        char *out = columns[f] + pick->index * field->size;
        sr_arena *arena = field->in_heap ? &reading->arenas[f] : NULL;
        if (field->outer) pick->ok = sr_read_stack(ring, field, row, id, arena, out);
        else sr_read_value(ring, field, row, id, arena, (sr_value *)out);
    }
    sr_read_units(ring, pick->row, columns, pick->index);
}

/* For all the picks at once, so that the disk works on them side by side. */
static void expect_fields(const sr_ring *ring, char *const *columns, const sr_pick *picks,
                          size_t count) {
    for (const sr_pick *pick = picks; pick < picks + count; pick++)
        for (size_t f = 0; f < ring->field_count && pick->ok; f++) {
            const sr_field *field = &ring->fields[f];
            const char *row = (const char *)(field->late ? pick->late_row : pick->row);
            if (columns[f] && !field->outer && !field->in_heap)
                sr_expect(ring, row + field->offset, field->size);
        }
}

static SR_INLINE void check_stamps(sr_pick *pick) {
    if (!sr_unchanged(pick->row, pick->id)) pick->ok = false;
    if (pick->late_id != pick->id && !sr_unchanged(pick->late_row, pick->late_id)) pick->ok = false;
}

void sr_gather_rows(const sr_ring *ring, const sr_reading *reading, sr_pick *picks, size_t count) {
    /* Small rows go a field at a time, which keeps branches predictable. Large ones go a row at a
     * time, which gives a writer less time to spoil them. */
    size_t together = reading->bytes > 1024 ? 1 : count;
    bool any_apart = ring->stack || ring->unit_count || reading->arenas;
    SR_PAUSE("read.picked");
    if (together > 1 && !any_apart) {
        copy_plain(ring, reading->columns, picks, count); /* R2 */
        SR_PAUSE("read.copied");
        for (sr_pick *pick = picks; pick < picks + count; pick++) check_stamps(pick);
        return;
    }
    if (ring->on_disk && together == 1) expect_fields(ring, reading->columns, picks, count);
    for (sr_pick *group = picks; group < picks + count; group += together) {
        if (together == 1 && !group->ok) continue;
        copy_plain(ring, reading->columns, group, together); /* R2 */
        for (sr_pick *pick = group; pick < group + together; pick++) {
            if (any_apart && pick->ok) copy_apart(ring, reading, pick);
            SR_PAUSE("read.copied");
            check_stamps(pick);
        }
    }
}

void sr_zero_rows(const sr_ring *ring, const sr_reading *reading, size_t start, size_t stop) {
    for (size_t f = 0; f < ring->field_count; f++) {
        size_t size = ring->fields[f].size;
        char *column = reading->columns[f];
        if (column && !ring->fields[f].in_heap)
            memset(column + start * size, 0, (stop - start) * size);
        else if (column)
            for (size_t at = start * size; at < stop * size; at += sizeof(sr_value))
                sr_empty_value((sr_value *)(column + at));
    }
}

void sr_read_ids(const sr_ring *ring, const sr_reading *reading, const int64_t *ids, uint8_t *held,
                 size_t count) {
    const sr_record *ahead[4 * SR_BLOCK]; /* the records that have been prefetched, by index */
    for (size_t start = 0, fetched = 0; start < count; start += SR_BLOCK) {
        sr_pick picks[SR_BLOCK];
        size_t size = count - start < SR_BLOCK ? count - start : SR_BLOCK;
        for (; fetched < count && fetched < start + 3 * SR_BLOCK; fetched++)
            sr_prefetch_row(reading,
                            ahead[fetched % (4 * SR_BLOCK)] = sr_record_of(ring, ids[fetched]));
        for (size_t i = start; i < start + size; i++) {
            const sr_record *row = ahead[i % (4 * SR_BLOCK)];
            bool ok = ids[i] <= SR_MAX_ID && sr_is_row(ring, row, ids[i]); /* R1 */
            picks[i - start] = (sr_pick){row, row, ids[i], ids[i], i, ok};
        }
        sr_gather_rows(ring, reading, picks, size);
        for (size_t i = start; i < start + size; i++)
            if (!(held[i] = picks[i - start].ok)) sr_zero_rows(ring, reading, i, i + 1);
    }
}
