#include "gather.h"

#include "bytes.h"
#include "links.h"

#define FORESIGHT 32 /* steps fetched ahead along a stream */

/* Streams mostly advance by the same distance each step, so one link foretells the next few. */
void sr_anticipate(const sr_ring *ring, const sr_reading *reading, const sr_row *row) {
    int64_t next = sr_load(&row->next, relaxed), back = row->back;
    int64_t gap = next < 0 ? 0 : sr_distance(next, sr_id(sr_load(&row->stamp, relaxed)));
    size_t ahead = reading->length ? reading->length : reading->n_step;
    const sr_row *later = row, *earlier = row;
    for (size_t step = 1; step < ahead && step <= FORESIGHT && gap; step++) {
        later = sr_row_from(ring, later, gap);
        sr_prefetch(later, reading->length || step + 1 == ahead ? ring->stride : 64);
    }
    for (size_t step = 1; step <= reading->burn_in && step <= FORESIGHT && back; step++)
        sr_prefetch(earlier = sr_row_from(ring, earlier, -back), ring->stride);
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
        if (!columns[f] || field->outer) continue;
        if (field->size == 1) copy_field(columns[f], field, 1, picks, count);
        else if (field->size == 4) copy_field(columns[f], field, 4, picks, count);
        else if (field->size == 8) copy_field(columns[f], field, 8, picks, count);
        else copy_field(columns[f], field, field->size, picks, count);
        if (f == 0) SR_PAUSE("read.copying");
    }
}

static void copy_stacks(const sr_ring *ring, char *const *columns, sr_pick *pick) {
    for (size_t f = 0; f < ring->field_count && pick->ok; f++) {
        const sr_field *field = &ring->fields[f];
        if (columns[f] && field->outer)
            pick->ok = sr_read_stack(ring, field, field->late ? pick->late_row : pick->row,
                                     field->late ? pick->late_id : pick->id,
                                     columns[f] + pick->index * field->size);
    }
}

void sr_copy_picks(const sr_ring *ring, char *const *columns, sr_pick *picks, size_t count) {
    /* Small rows go a field at a time, which keeps branches predictable. Large ones go a row at a
     * time, which gives a writer less time to spoil them. */
    size_t together = ring->stride > 1024 ? 1 : count;
    SR_PAUSE("read.picked");
    for (sr_pick *group = picks; group < picks + count; group += together) {
        if (together == 1 && !group->ok) continue;
        copy_plain(ring, columns, group, together); /* R2 */
        for (sr_pick *pick = group; pick < group + together; pick++) {
            if (ring->stack) copy_stacks(ring, columns, pick);
            SR_PAUSE("read.copied");
            pick->ok &= sr_unchanged(pick->row, pick->id);
            pick->ok &= sr_unchanged(pick->late_row, pick->late_id);
        }
    }
}

/* All picks take each step together, so that their cache misses overlap. */
static void gather_returns(const sr_ring *ring, const sr_reading *reading, sr_pick *picks,
                           size_t count) {
    sr_step steps[SR_BLOCK];
    double returns[SR_BLOCK], discounts[SR_BLOCK];
    size_t going[SR_BLOCK], active = 0;
    for (size_t i = 0; i < count; i++) {
        picks[i].ok = picks[i].ok && sr_visit(ring, picks[i].row, picks[i].id, &steps[i]);
        if (!picks[i].ok) continue;
        returns[i] = steps[i].reward;
        discounts[i] = reading->gamma;
        going[active++] = i;
    }
    for (size_t taken = 1; taken < reading->n_step && active; taken++) {
        size_t kept = 0;
        for (size_t a = 0; a < active; a++) {
            size_t i = going[a];
            if (!sr_forward(ring, &steps[i])) continue;
            returns[i] += discounts[i] * steps[i].reward;
            discounts[i] *= reading->gamma;
            picks[i].late_row = steps[i].row;
            picks[i].late_id = steps[i].id;
            going[kept++] = i;
        }
        active = kept;
    }
    sr_copy_picks(ring, reading->columns, picks, count);
    float *rewards = (float *)reading->columns[ring->next_obs - 1];
    for (size_t i = 0; i < count; i++) {
        if (!picks[i].ok) continue;
        rewards[picks[i].index] = (float)returns[i];
        reading->discount[picks[i].index] = steps[i].terminated ? 0 : (float)discounts[i];
    }
}

/* Copies up to `most` steps that follow or precede `step` beside batch row `index`, and returns how
 * many. A step that is overwritten meanwhile ends the run. */
static size_t copy_run(const sr_ring *ring, char *const *columns, sr_step step, size_t index,
                       size_t most, bool forward) {
    size_t done = 0;
    while (done < most) {
        sr_pick picks[SR_BLOCK];
        size_t count = 0;
        while (count < SR_BLOCK && done + count < most) {
            int64_t from = step.id;
            if (!(forward ? sr_forward(ring, &step) : sr_backward(ring, &step))) break;
            if (done + count + FORESIGHT < most)
                sr_prefetch(sr_row_from(ring, step.row, FORESIGHT * (step.id - from)),
                            ring->stride);
            size_t away = done + count + 1;
            size_t place = forward ? index + away : index - away;
            picks[count++] = (sr_pick){step.row, step.row, step.id, step.id, place, true};
        }
        sr_copy_picks(ring, columns, picks, count);
        for (size_t i = 0; i < count; i++, done++)
            if (!picks[i].ok) return done;
        if (count < SR_BLOCK) break;
    }
    return done;
}

static void pad(const sr_ring *ring, const sr_reading *reading, size_t start, size_t stop) {
    if (start == stop) return;
    for (size_t f = 0; f < ring->field_count; f++) {
        size_t size = ring->fields[f].size;
        memset(reading->columns[f] + start * size, 0, (stop - start) * size);
    }
    memset(reading->mask + start, 0, stop - start);
}

static bool gather_sequence(const sr_ring *ring, const sr_reading *reading, sr_pick pick) {
    size_t start = pick.index * (reading->burn_in + reading->length);
    size_t drawn = pick.index = start + reading->burn_in;
    sr_step step;
    if (!sr_visit(ring, pick.row, pick.id, &step)) return false;
    sr_copy_picks(ring, reading->columns, &pick, 1);
    if (!pick.ok) return false;
    size_t before = copy_run(ring, reading->columns, step, drawn, reading->burn_in, false);
    size_t after = copy_run(ring, reading->columns, step, drawn, reading->length - 1, true);
    pad(ring, reading, start, drawn - before);
    memset(reading->mask + drawn - before, 1, before + 1 + after);
    pad(ring, reading, drawn + 1 + after, drawn + reading->length);
    return true;
}

void sr_gather(const sr_ring *ring, const sr_reading *reading, sr_pick *picks, size_t count) {
    if (reading->length) {
        sr_anticipate(ring, reading, picks[0].row);
        for (size_t i = 0; i < count; i++) {
            if (i + 1 < count) sr_anticipate(ring, reading, picks[i + 1].row);
            picks[i].ok = picks[i].ok && gather_sequence(ring, reading, picks[i]);
        }
    } else if (reading->discount) gather_returns(ring, reading, picks, count);
    else sr_copy_picks(ring, reading->columns, picks, count);
}

void sr_read_ids(const sr_ring *ring, char *const *columns, const int64_t *ids, uint8_t *held,
                 size_t count) {
    for (size_t start = 0; start < count; start += SR_BLOCK) {
        sr_pick picks[SR_BLOCK];
        size_t size = count - start < SR_BLOCK ? count - start : SR_BLOCK;
        for (size_t i = start; i < start + size; i++) {
            if (i + SR_BLOCK < count) sr_prefetch(sr_row_of(ring, ids[i + SR_BLOCK]), ring->stride);
            picks[i - start] = sr_pick_step(sr_row_of(ring, ids[i]), ids[i], i);
        }
        sr_copy_picks(ring, columns, picks, size);
        for (size_t i = 0; i < size; i++) held[start + i] = picks[i].ok;
    }
}
