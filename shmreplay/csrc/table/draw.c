#include "draw.h"

#include <math.h>
#include <stdlib.h>

#include "candidates.h"
#include "cover.h"
#include "descent.h"

#define AHEAD 32 /* rows prefetched ahead of the copy */
#define TRIES_PER_ROW 32
#define FRUITLESS_SCANS 16
#define SCANNED_PER_DRAW 2 /* records that a scan passes in the time of one uniform draw */
#define SCANNED_PER_DESCENT 24

typedef struct {
    const sr_ring *ring;
    const sr_request *request;
    int64_t lowest;
    uint64_t random;
    size_t missing;        /* rows that are still to be drawn */
    size_t redraws;        /* left before scanning */
    size_t looks;          /* draws that the filter gets in any case */
    size_t looked, passed; /* draws that it has had */
    sr_candidates candidates;
} sampler;

static sampler new_sampler(const sr_ring *ring, const sr_request *request, size_t rows,
                           uint64_t seed) {
    int64_t floor = sr_floor(ring);
    size_t tries = 256 + TRIES_PER_ROW * rows;
    return (sampler){.ring = ring,
                     .request = request,
                     .lowest = floor > request->lowest ? floor : request->lowest,
                     .random = seed,
                     .missing = rows,
                     .redraws = tries,
                     .looks = tries};
}

static void draw_any(sampler *self, size_t *positions, uint64_t *leaves, size_t count) {
    const sr_ring *ring = self->ring;
    int64_t lowest = self->request->lowest;
    if (ring->tree_count) {
        sr_span span = lowest ? sr_span_from(ring, lowest) : (sr_span){0, (size_t)ring->capacity};
        sr_descend(ring, span, &self->random, positions, leaves, count);
        return;
    }
    sr_span span = sr_span_from(ring, lowest);
    for (size_t i = 0; i < count; i++)
        positions[i] = sr_below(&self->random, span.count), leaves[i] = 0;
    for (size_t i = 0; span.first && i < count; i++)
        positions[i] = sr_in_span(ring, span, positions[i]);
}

/* Whether, at the rate at which rows have passed so far, drawing on beats a scan. */
static bool worth_looking(const sampler *self) {
    if (self->looked < self->looks) return true;
    double cost = self->ring->tree_count ? SCANNED_PER_DESCENT : SCANNED_PER_DRAW;
    return !self->candidates.sums &&
           cost * (double)self->missing * (double)self->looked <
               (double)self->passed * (double)sr_span_from(self->ring, self->request->lowest).count;
}

/* Draws positions that seem to pass the filter, and returns how many: fewer if a scan is due. */
static size_t draw(sampler *self, size_t *positions, uint64_t *leaves, size_t count) {
    const sr_filter filter = self->request->filter;
    if (!filter.count) return draw_any(self, positions, leaves, count), count;
    size_t found = 0;
    while (found < count && worth_looking(self)) {
        size_t tried[SR_ROUND], i = 0, before = found;
        size_t size = (count - found) * (self->looked + 1) / (self->passed + 1) + (count > 1) * 8;
        uint64_t tried_leaves[SR_ROUND];
        draw_any(self, tried, tried_leaves, size = size < SR_ROUND ? size : SR_ROUND);
        for (size_t fetched = 0; i < size && found < count; i++) {
            for (; fetched < size && fetched <= i + AHEAD; fetched++)
                sr_prefetch_filtered(&filter, sr_record_at(self->ring, tried[fetched]));
            positions[found] = tried[i];
            leaves[found] = tried_leaves[i];
            found += sr_passes(&filter, sr_record_at(self->ring, tried[i]));
        }
        self->looked += i;
        self->passed += found - before;
    }
    return found;
}

static inline sr_pick pick_at(const sampler *self, size_t position, uint64_t leaf, size_t index) {
    const sr_request *request = self->request;
    const sr_record *row = sr_record_at(self->ring, position);
    uint64_t stamp = sr_load(&row->stamp, acquire); /* R1 */
    int64_t id = request->ids[index] = sr_id(stamp);
    bool ok = sr_state(stamp) == SR_ROW && id >= self->lowest;
    if (self->ring->tree_count) {
        if (request->masses) request->masses[index] = sr_mass_in(leaf);
        ok = ok && sr_mass_in(leaf) > 0 && sr_leaf_is_for(self->ring, leaf, id);
    }
    return (sr_pick){row, row, id, id, index, ok};
}

static bool admit(const sr_ring *ring, const sr_request *request, const sr_pick *pick) {
    if (!request->spent)
        return sr_repeats_add(&request->repeats, pick->id,
                              sr_allowance(ring, request, pick->row, pick->id));
    return sr_spend_draw(ring, NULL, pick->id) &&
           (!request->distinct || sr_repeats_add(&request->repeats, pick->id, 1));
}

static void read_picks(const sampler *self, sr_pick *picks, size_t count) {
    const sr_request *request = self->request;
    const sr_filter *filter = &request->filter;
    bool picky = filter->count || request->repeats.entries;
    uint64_t versions[SR_BLOCK];
    for (size_t i = 0; picky && i < count; i++) {
        versions[i] = sr_filter_versions(filter, picks[i].row);
        picks[i].ok = picks[i].ok && sr_passes(filter, picks[i].row) &&
                      sr_has_room_for(self->ring, request, picks[i].row, picks[i].id);
        SR_PAUSE("draw.filtered");
    }
    request->reading->gather(self->ring, request->reading, picks, count); /* which ends in R3, R4 */
    for (size_t i = 0; picky && i < count; i++)
        picks[i].ok = picks[i].ok && sr_filter_versions(filter, picks[i].row) == versions[i] &&
                      (!request->repeats.entries || admit(self->ring, request, &picks[i]));
}

static bool read_one(sampler *self, size_t position, uint64_t leaf, size_t index) {
    sr_pick pick = pick_at(self, position, leaf, index);
    if (pick.ok) read_picks(self, &pick, 1);
    if (!pick.ok && sr_mass_in(leaf) > 0 && self->ring->writable)
        sr_tidy(self->ring, position, leaf);
    return pick.ok;
}

static bool read_candidate(sampler *self, size_t index) {
    const sr_ring *ring = self->ring;
    while (sr_candidates_mass(&self->candidates) > 0) {
        size_t chosen = sr_choose_candidate(&self->candidates, &self->random);
        size_t position = sr_position(ring, self->candidates.ids[chosen]);
        uint64_t leaf = ring->tree_count ? atomic_load(&ring->trees[0].levels[0][position]) : 0;
        if (read_one(self, position, leaf, index)) return true;
        sr_drop_candidate(&self->candidates, chosen);
    }
    return false;
}

static sr_status redraw(sampler *self, size_t index) {
    size_t position;
    uint64_t leaf;
    for (; self->redraws && draw(self, &position, &leaf, 1); self->redraws--)
        if (read_one(self, position, leaf, index)) return SR_OK;
    sr_candidates *list = &self->candidates;
    for (int scans = 0; !read_candidate(self, index); scans++) {
        if (scans == FRUITLESS_SCANS) return SR_IN_FLUX;
        if (!sr_list_candidates(self->ring, self->request, list) ||
            !sr_weigh_candidates(self->ring, list))
            return SR_NO_MEMORY;
        if (!(sr_candidates_mass(list) > 0)) return list->in_flux ? SR_IN_FLUX : SR_EMPTY;
    }
    return SR_OK;
}

static sr_status fill_round(sampler *self, size_t start, size_t wanted) {
    const sr_ring *ring = self->ring;
    const sr_request *request = self->request;
    const sr_reading *reading = request->reading;
    size_t positions[SR_ROUND], fetched = 0, followed = 0;
    uint64_t leaves[SR_ROUND];
    size_t count = draw(self, positions, leaves, wanted);
    sr_status status = SR_OK;
    for (size_t block = 0; block < count && status == SR_OK; block += SR_BLOCK) {
        sr_pick picks[SR_BLOCK];
        size_t size = count - block < SR_BLOCK ? count - block : SR_BLOCK;
        for (; fetched < count && fetched < block + size + AHEAD; fetched++)
            sr_prefetch_row(reading, sr_record_at(ring, positions[fetched]));
        if (reading->anticipate) {
            size_t end = block + 2 * size < count ? block + 2 * size : count;
            if (end > followed)
                reading->anticipate(ring, reading, positions + followed, end - followed);
            followed = end;
        }
        for (size_t i = 0; i < size; i++)
            picks[i] = pick_at(self, positions[block + i], leaves[block + i],
                               sr_place_of(request, start + block + i));
        read_picks(self, picks, size);
        for (size_t i = 0; i < size && status == SR_OK; i++)
            if (!picks[i].ok) status = redraw(self, picks[i].index);
    }
    for (; count < wanted && status == SR_OK; count++)
        status = redraw(self, sr_place_of(request, start + count));
    self->missing -= wanted;
    return status;
}

sr_status sr_fill(const sr_ring *ring, const sr_request *request, size_t start, size_t stop,
                  uint64_t seed) {
    sampler self = new_sampler(ring, request, stop - start, seed);
    if (!sr_live_span(ring).count || (ring->tree_count && !(sr_total_mass(ring, ring->trees) > 0)))
        return SR_IN_FLUX; /* or empty, which the caller sees from the counts */
    /* No draw enters a sum that a killed process left at zero, so each batch checks one path. */
    if (ring->tree_count && ring->writable)
        sr_tree_refresh(ring, sr_below(&self.random, sr_extent(ring)));
    sr_status status = SR_OK;
    for (; start < stop && status == SR_OK; start += SR_ROUND)
        status = fill_round(&self, start, stop - start < SR_ROUND ? stop - start : SR_ROUND);
    sr_free_candidates(&self.candidates);
    return status;
}

sr_status sr_spend(const sr_ring *ring, sr_request *request, sr_change_log *log, uint64_t seed) {
    bool begun = request->spent;
    if (!begun && !(request->spent = calloc(request->rows + 1, 1))) return SR_NO_MEMORY;
    memset(request->repeats.entries, 0, request->repeats.size * sizeof(sr_repeats_entry));
    size_t missing = 0;
    for (size_t row = 0; row < request->rows; row++) {
        int64_t id = request->ids[sr_place_of(request, row)];
        if (!begun) request->spent[row] = sr_spend_draw(ring, log, id);
        if (request->spent[row] && request->distinct) sr_repeats_add(&request->repeats, id, 1);
        missing += !request->spent[row];
    }
    sr_sum_logs(ring);
    sampler self = new_sampler(ring, request, missing, seed);
    sr_status status = SR_OK;
    for (size_t row = 0; row < request->rows && status == SR_OK; row++)
        if (!request->spent[row])
            request->spent[row] = (status = redraw(&self, sr_place_of(request, row))) == SR_OK;
    sr_free_candidates(&self.candidates);
    return status;
}

/* (len * P) ** -beta over its largest value: len and the total mass cancel. */
void sr_weigh(float *masses, size_t count, double beta) {
    float least = INFINITY;
    for (size_t i = 0; i < count; i++) least = masses[i] < least ? masses[i] : least;
    for (size_t i = 0; i < count; i++) {
        double ratio = (double)least / masses[i];
        masses[i] = ratio > 1e-30 ? powf((float)ratio, (float)beta) : (float)pow(ratio, beta);
    }
}
