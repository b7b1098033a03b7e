#include "returns.h"

#include "../table/links.h"
#include "../table/units.h"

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

/* All picks take each step together, so that their cache misses overlap. `reward` has room for one
 * reward, and `sums` for one for each pick. */
static SR_INLINE void gather(const sr_ring *ring, const sr_returns *self, reward_place at,
                             sr_pick *picks, size_t count, float *reward, double *sums) {
    size_t length = self->reading.length, going[SR_BLOCK], active = 0;
    int64_t *step_ids = self->reading.step_ids;
    sr_place steps[SR_BLOCK];
    double discounts[SR_BLOCK] = {0}, gamma = self->gamma;
    for (size_t i = 0; i < count; i++) {
        for (size_t e = 0; e < at.width; e++) sums[i * at.width + e] = 0;
        picks[i].ok = picks[i].ok && sr_visit(ring, picks[i].row, picks[i].id, &steps[i]) &&
                      add_reward(at, &steps[i], 1, reward, &sums[i * at.width]);
        if (!picks[i].ok) continue;
        for (size_t t = 0; step_ids && t < length; t++)
            step_ids[picks[i].index * length + t] = t ? -1 : picks[i].id;
        discounts[i] = gamma;
        going[active++] = i;
    }
    for (size_t taken = 1; taken < length && active; taken++) {
        size_t kept = 0;
        for (size_t a = 0; a < active; a++) {
            size_t i = going[a];
            if (!sr_forward(ring, &steps[i], false) ||
                !add_reward(at, &steps[i], discounts[i], reward, &sums[i * at.width]))
                continue;
            if (step_ids) step_ids[picks[i].index * length + taken] = steps[i].id;
            discounts[i] *= gamma;
            picks[i].late_row = steps[i].row;
            picks[i].late_id = steps[i].id;
            going[kept++] = i;
        }
        active = kept;
    }
    for (size_t i = 0; self->discount && i < count; i++) {
        if (!picks[i].ok) continue;
        bool terminated = sr_flag(ring, picks[i].late_row, self->roles->terminated);
        self->discount[picks[i].index] = terminated ? 0 : (float)discounts[i];
    }
    sr_gather_rows(ring, &self->reading, picks, count); /* which checks the stamps last */
    float *rewards = (float *)self->reading.columns[self->roles->reward];
    for (size_t i = 0; i < count; i++)
        for (size_t e = 0; picks[i].ok && e < at.width; e++)
            rewards[picks[i].index * at.width + e] = (float)sums[i * at.width + e];
}

__attribute__((noinline)) static void gather_one_by_one(const sr_ring *ring, const sr_returns *self,
                                                        reward_place at, sr_pick *picks,
                                                        size_t count) {
    float reward[SR_MAX_REWARDS];
    double sums[SR_MAX_REWARDS];
    for (size_t i = 0; i < count; i++) gather(ring, self, at, &picks[i], 1, reward, sums);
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
