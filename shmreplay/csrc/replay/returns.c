#include "returns.h"

#include "../table/units.h"
#include "../table/walking.h"

#define AHEAD 32 /* steps of one return that are prefetched */

typedef struct {
    size_t offset, width; /* the elements of a reward, or 0 if none is wanted */
    const sr_unit *unit;  /* if it is rewritable */
} reward_place;

/* Adds the step's reward, times `weight`, to `sums`. False if the step was overwritten first. */
static SR_INLINE bool add_reward(reward_place at, const sr_place *step, double weight,
                                 float *reward, double *sums) {
    if (!at.unit) memcpy(reward, (const char *)step->row + at.offset, at.width * sizeof *reward);
    else
        SR_READ_UNIT(at.unit, step->row, base,
                     memcpy(reward, base + at.offset, at.width * sizeof *reward))
    SR_PAUSE("return.summing");
    if (!sr_unchanged(step->row, step->id)) return false;
    for (size_t e = 0; e < at.width; e++) sums[e] += weight * reward[e];
    return true;
}

/* Sums the pick's rewards, and makes the last step that counts its late row. Returns the discount
 * of what follows that. `reward` and `sums` have room for one reward each. */
static SR_INLINE double follow(const sr_ring *ring, const sr_returns *self, sr_walker *walker,
                               reward_place at, sr_pick *pick, float *reward, double *sums) {
    size_t length = self->reading.length;
    int64_t *step_ids = self->reading.step_ids;
    sr_place step = {pick->row, pick->id, sr_load(&pick->row->next, acquire), 0};
    double discount = 1, gamma = self->gamma;
    bool has_frames = ring->stack;
    size_t taken = 0;
    for (size_t e = 0; e < at.width; e++) sums[e] = 0;
    do {
        if (SR_RARELY(has_frames) && !sr_frames_held(ring, step.row, step.id)) break;
        if (SR_RARELY(!add_reward(at, &step, discount, reward, sums))) break;
        if (SR_RARELY(step_ids)) step_ids[pick->index * length + taken] = step.id;
        discount *= gamma;
        pick->late_row = step.row;
        pick->late_id = step.id;
    } while (++taken < length && sr_walk(ring, walker, &step, false, true));
    pick->ok = taken > 0;
    for (; step_ids && taken < length; taken++) step_ids[pick->index * length + taken] = -1;
    return discount;
}

/* `reward` has room for one reward, and `sums` for one for each pick. */
static SR_INLINE void gather(const sr_ring *ring, const sr_returns *self, reward_place at,
                             sr_pick *picks, size_t count, float *reward, double *sums) {
    sr_walker walker = sr_new_walker(ring);
    size_t terminated = ring->fields[self->roles->terminated].offset;
    for (size_t i = 0; i < count; i++) {
        if (!picks[i].ok) continue;
        double discount = follow(ring, self, &walker, at, &picks[i], reward, &sums[i * at.width]);
        if (((const char *)picks[i].late_row)[terminated]) discount = 0;
        if (self->discount) self->discount[picks[i].index] = (float)discount;
    }
    sr_gather_rows(ring, &self->reading, picks, count); /* which checks the stamps last */
    float *rewards = (float *)self->reading.columns[self->roles->reward];
    for (size_t i = 0; i < count; i++)
        for (size_t e = 0; picks[i].ok && e < at.width; e++)
            rewards[picks[i].index * at.width + e] = (float)sums[i * at.width + e];
}

SR_NOT_INLINED static void gather_one_by_one(const sr_ring *ring, const sr_returns *self,
                                             reward_place at, sr_pick *picks, size_t count) {
    float reward[SR_MAX_REWARDS];
    double sums[SR_MAX_REWARDS];
    for (size_t i = 0; i < count; i++) gather(ring, self, at, &picks[i], 1, reward, sums);
}

void sr_anticipate_returns(const sr_ring *ring, const sr_reading *reading, const size_t *positions,
                           size_t count) {
    sr_walker walker = sr_new_walker(ring);
    size_t last = reading->length - 1;
    for (size_t i = 0; i < count; i++) {
        const sr_record *row = sr_record_at(ring, positions[i]);
        int64_t id = sr_id(sr_load(&row->stamp, relaxed));
        sr_set_gap(ring, &walker, sr_gap_to(id, sr_load(&row->next, relaxed)));
        for (size_t step = 1; step < last && step <= AHEAD; step++)
            sr_prefetch_line(sr_foresee(&walker, row, step));
        sr_prefetch_row(reading, sr_foresee(&walker, row, last));
    }
}

void sr_gather_returns(const sr_ring *ring, const sr_reading *reading, sr_pick *picks,
                       size_t count) {
    const sr_returns *self = (const sr_returns *)reading;
    const sr_field *field = &ring->fields[self->roles->reward];
    size_t width = reading->columns[self->roles->reward] ? field->size / sizeof(float) : 0;
    if (width == 1 && !field->apart) {
        float reward;
        double sums[SR_BLOCK];
        gather(ring, self, (reward_place){field->offset, 1, NULL}, picks, count, &reward, sums);
    } else {
        reward_place at = {field->offset, width, sr_unit_at(ring, field->offset)};
        gather_one_by_one(ring, self, at, picks, count);
    }
}
