/* One batch that is being drawn, and which rows may go into it. */
#ifndef SR_REQUEST_H
#define SR_REQUEST_H

#include "claim.h"
#include "filter.h"
#include "gather.h"
#include "removal.h"
#include "repeats.h"

typedef struct {
    const sr_reading *reading;
    sr_filter filter;
    int64_t lowest; /* no lower id is drawn */
    bool distinct;
    size_t rows;
    const int64_t *places; /* where each row goes in the batch; NULL if they go in order */
    int64_t *ids;
    float *masses;      /* NULL without priorities */
    sr_repeats repeats; /* if rows are distinct, or their draws are limited */
    uint8_t *spent; /* for each row, once sr_spend has begun: whether its draw has been counted */
} sr_request;

static inline size_t sr_place_of(const sr_request *request, size_t row) {
    return request->places ? (size_t)request->places[row] : row;
}

/* How often the row may be in the batch, beyond any draws of it that have been counted. */
static inline uint32_t sr_allowance(const sr_ring *ring, const sr_request *request,
                                    const sr_record *row, int64_t id) {
    uint32_t left =
        ring->max_draws ? sr_draws_left(ring, atomic_load(sr_draws_word(ring, row)), id) : 1;
    return request->distinct && left ? 1 : left;
}

static inline bool sr_has_room_for(const sr_ring *ring, const sr_request *request,
                                   const sr_record *row, int64_t id) {
    return !request->repeats.entries ||
           sr_repeats_count(&request->repeats, id) < sr_allowance(ring, request, row, id);
}

#endif
