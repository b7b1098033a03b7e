/* Conditions on a row's scalar fields. */
#ifndef SR_FILTER_H
#define SR_FILTER_H

#include "bytes.h"
#include "units.h"

/* A value's bits become a key that orders as the value does: they are XORed with `flip`, and with
 * `flip_negative` too if the top one is set. */
typedef struct {
    size_t offset, size;
    const sr_unit *unit; /* if the field is rewritable */
    uint64_t flip, flip_negative, lowest, highest;
} sr_condition;

typedef struct {
    sr_condition *conditions;
    size_t count;
} sr_filter;

static SR_INLINE bool sr_meets(const sr_condition *condition, const char *base) {
    const char *at = base + condition->offset;
    uint64_t bits;
    uint32_t four;
    uint16_t two;
    switch (condition->size) {
    case 1: bits = (uint8_t)*at; break;
    case 2: memcpy(&two, at, 2), bits = two; break;
    case 4: memcpy(&four, at, 4), bits = four; break;
    default: memcpy(&bits, at, 8);
    }
    uint64_t negative = -(bits >> (8 * condition->size - 1));
    uint64_t key = bits ^ condition->flip ^ (negative & condition->flip_negative);
    return (condition->lowest <= key) & (key <= condition->highest);
}

/* The sum of the versions of the units that the filter looks at. It rises with every update. */
static inline uint64_t sr_filter_versions(const sr_filter *filter, const sr_record *row) {
    uint64_t sum = 0;
    for (const sr_condition *c = filter->conditions; c < filter->conditions + filter->count; c++)
        if (c->unit) sum += sr_load(sr_unit_word(c->unit, row), acquire) / SR_UNIT_VERSION;
    return sum;
}

/* Only a hint, unless it lies between R1 and R4, and between two equal sums of versions. */
static SR_INLINE bool sr_passes(const sr_filter *filter, const sr_record *row) {
    bool all = true;
    for (const sr_condition *c = filter->conditions; c < filter->conditions + filter->count; c++)
        all &= sr_meets(
            c, !c->unit ? (const char *)row
                        : sr_unit_base(c->unit, row, sr_load(sr_unit_word(c->unit, row), acquire)));
    return all;
}

static SR_INLINE void sr_prefetch_filtered(const sr_filter *filter, const sr_record *row) {
    for (const sr_condition *c = filter->conditions; c < filter->conditions + filter->count; c++)
        sr_prefetch_line((const char *)row + c->offset);
}

#endif
