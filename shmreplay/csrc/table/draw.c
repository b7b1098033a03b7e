#include "draw.h"

#include <math.h>
#include <stdlib.h>

#include "bytes.h"
#include "links.h"
#include "random.h"
#include "tree.h"

#define ROUND 256 /* draws made before any is read */
#define AHEAD 32  /* rows prefetched ahead of the copy */
#define REDRAWS_PER_ROW 32
#define FRUITLESS_SCANS 16

/* Every readable row, for when redraws keep failing: a ring of mostly gaps, or nearly all of the
 * mass on a row that is being written. */
typedef struct {
    int64_t id;
    double running; /* the sum of masses so far */
} candidate;

typedef struct {
    const sr_ring *ring;
    const sr_request *request;
    int64_t floor;
    uint64_t random;
    size_t redraws; /* left before scanning */
    candidate *candidates;
    size_t candidate_count;
} sampler;

/* Adds the id to the batch's set. False if it is there already, or the set is full. */
static bool take(const sr_request *request, int64_t id) {
    uint64_t hash = (uint64_t)id;
    size_t at = sr_random(&hash);
    for (size_t probes = 0; probes < request->taken_size; probes++) {
        int64_t found = 0;
        if (sr_swap(&request->taken[at++ & (request->taken_size - 1)], &found, id + 1)) return true;
        if (found == id + 1) break;
    }
    return false;
}

static inline sr_pick pick_at(const sampler *self, size_t position, uint64_t leaf, size_t index) {
    const sr_request *request = self->request;
    const sr_record *row = sr_record_at(self->ring, position);
    uint64_t stamp = sr_load(&row->stamp, acquire); /* R1 */
    int64_t id = request->ids[index] = sr_id(stamp);
    bool ok = sr_state(stamp) == SR_ROW && id >= self->floor;
    if (request->masses) {
        request->masses[index] = sr_mass_in(leaf);
        ok = ok && sr_mass_in(leaf) > 0 && sr_leaf_is_for(self->ring, leaf, id);
    }
    if (request->taken) ok = ok && take(request, id);
    return (sr_pick){row, row, id, id, index, ok};
}

static void draw(sampler *self, size_t *positions, uint64_t *leaves, size_t count) {
    if (self->request->masses) {
        sr_tree_draw(self->ring, &self->random, positions, leaves, count);
        return;
    }
    sr_span span = sr_live_span(self->ring);
    for (size_t i = 0; i < count; i++)
        positions[i] = sr_below(&self->random, span.count), leaves[i] = 0;
    for (size_t i = 0; span.first && i < count; i++)
        positions[i] = sr_in_span(self->ring, span, positions[i]);
}

/* Whether the leaf's row is gone for good: a newer one is being written over it, perhaps by a
 * stopped process, or it has been cleared, or it has lost a frame. */
static bool is_gone(const sr_ring *ring, const sr_pick *pick, uint64_t leaf) {
    if (sr_leaf_is_for(ring, leaf, pick->id))
        return pick->id < sr_floor(ring) || (ring->stack && sr_is_row(ring, pick->row, pick->id) &&
                                             !sr_frames_held(ring, pick->row, pick->id));
    return sr_leaf_is_for(ring, leaf, pick->id - ring->capacity);
}

static bool read_one(sampler *self, size_t position, uint64_t leaf, size_t index) {
    const sr_ring *ring = self->ring;
    sr_pick pick = pick_at(self, position, leaf, index);
    if (pick.ok) self->request->reading->gather(ring, self->request->reading, &pick, 1);
    if (!pick.ok && sr_mass_in(leaf) > 0 && ring->writable && is_gone(ring, &pick, leaf))
        sr_tree_silence(ring, position, leaf);
    return pick.ok;
}

static sr_status scan(sampler *self) {
    const sr_ring *ring = self->ring;
    sr_span span = sr_live_span(ring);
    free(self->candidates);
    self->candidate_count = 0;
    if (!(self->candidates = malloc((span.count + 1) * sizeof(candidate)))) return SR_NO_MEMORY;
    double total = 0;
    for (size_t i = 0; i < span.count; i++) {
        size_t position = sr_in_span(ring, span, i);
        sr_place place;
        float mass = ring->prioritized ? sr_mass_in(atomic_load(&ring->levels[0][position])) : 1;
        if (mass > 0 && sr_visit_position(ring, position, &place))
            self->candidates[self->candidate_count++] = (candidate){place.id, total += mass};
    }
    return SR_OK;
}

static size_t choose_candidate(sampler *self) {
    size_t low = 0, high = self->candidate_count - 1;
    if (!self->request->masses) return sr_below(&self->random, high + 1);
    double target = sr_fraction(&self->random) * self->candidates[high].running;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (self->candidates[middle].running <= target) low = middle + 1;
        else high = middle;
    }
    return low;
}

static bool read_candidate(sampler *self, size_t index) {
    const sr_ring *ring = self->ring;
    while (self->candidate_count) {
        size_t chosen = choose_candidate(self);
        size_t position = sr_position(ring, self->candidates[chosen].id);
        uint64_t leaf = ring->prioritized ? atomic_load(&ring->levels[0][position]) : 0;
        if (read_one(self, position, leaf, index)) return true;
        if (ring->prioritized) break; /* the running sums are out of date */
        self->candidates[chosen] = self->candidates[--self->candidate_count];
    }
    return false;
}

static sr_status redraw(sampler *self, size_t index) {
    while (self->redraws) {
        size_t position = 0;
        uint64_t leaf = 0;
        self->redraws--;
        draw(self, &position, &leaf, 1);
        if (read_one(self, position, leaf, index)) return SR_OK;
    }
    for (int scans = 0; !read_candidate(self, index); scans++) {
        if (scans == FRUITLESS_SCANS) return SR_EMPTY;
        if (scan(self) != SR_OK) return SR_NO_MEMORY;
        if (!self->candidate_count) return SR_EMPTY;
    }
    return SR_OK;
}

static sr_status fill_round(sampler *self, size_t start, size_t count) {
    const sr_ring *ring = self->ring;
    size_t positions[ROUND], fetched = 0, followed = 0;
    const sr_reading *reading = self->request->reading;
    bool follows = reading->length > 1 && !reading->mask; /* sequences fetch their own rows */
    uint64_t leaves[ROUND];
    draw(self, positions, leaves, count);
    for (size_t block = 0; block < count; block += SR_BLOCK) {
        sr_pick picks[SR_BLOCK];
        size_t size = count - block < SR_BLOCK ? count - block : SR_BLOCK;
        for (; fetched < count && fetched < block + size + AHEAD; fetched++)
            sr_prefetch_row(reading, sr_record_at(ring, positions[fetched]));
        for (; follows && followed < count && followed < block + 2 * size; followed++)
            sr_anticipate(ring, reading, sr_record_at(ring, positions[followed]));
        for (size_t i = 0; i < size; i++)
            picks[i] = pick_at(self, positions[block + i], leaves[block + i], start + block + i);
        reading->gather(ring, reading, picks, size);
        for (size_t i = 0; i < size; i++) {
            sr_status status = picks[i].ok ? SR_OK : redraw(self, picks[i].index);
            if (status != SR_OK) return status;
        }
    }
    return SR_OK;
}

sr_status sr_fill(const sr_ring *ring, const sr_request *request, size_t start, size_t stop,
                  uint64_t seed) {
    sampler self = {ring, request, sr_floor(ring), seed, 256 + REDRAWS_PER_ROW * (stop - start),
                    NULL, 0};
    if (!sr_live_span(ring).count || (ring->prioritized && !(sr_total_mass(ring) > 0)))
        return SR_EMPTY;
    /* No draw enters a sum that a killed process left at zero, so each batch checks one path. */
    if (ring->prioritized && ring->writable)
        sr_tree_refresh(ring, &(size_t){sr_below(&self.random, sr_extent(ring))}, 1);
    sr_status status = SR_OK;
    for (; start < stop && status == SR_OK; start += ROUND)
        status = fill_round(&self, start, stop - start < ROUND ? stop - start : ROUND);
    free(self.candidates);
    return status;
}

size_t sr_newest(const sr_ring *ring, int64_t head, int64_t *ids, size_t most) {
    size_t count = 0, span = sr_live_span(ring).count;
    const sr_record *row = sr_record_of(ring, head);
    for (int64_t id = head - 1; count < most && span--; id--) {
        sr_place place;
        if (sr_visit(ring, row = sr_record_from(ring, row, -1), id, &place))
            ids[most - ++count] = id;
    }
    return count;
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
