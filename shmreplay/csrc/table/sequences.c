/* Reading sequences: a chosen row, its burn-in, and the rows that follow it. */
#include "gather.h"
#include "walking.h"

#define AHEAD 32 /* rows prefetched */

/* Prefetches the rows of sequences ahead of their copy, one for each that is copied: in bursts they
 * would only hold the processor up. A chosen row's own links foretell where the others lie. */
typedef struct {
    const sr_pick *pick, *end; /* the sequences that it has yet to finish */
    bool is_in_burn_in;
    uintptr_t row, gap; /* the last that it has prefetched, and the bytes to the next */
    size_t left;        /* rows to go in this direction */
} prefetcher;

/* On to a sequence's burn-in, or from that to its later rows. */
static void turn(const sr_ring *ring, const sr_reading *reading, prefetcher *self) {
    if (self->pick == self->end) {
        self->gap = 0;
        self->left = SIZE_MAX;
        return;
    }
    const sr_record *row = self->pick->row;
    int64_t gap;
    self->is_in_burn_in = !self->is_in_burn_in;
    if (self->is_in_burn_in) {
        gap = -sr_reach(row->back, reading->first);
        self->left = reading->burn_in;
    } else {
        gap = sr_gap_to(self->pick->id, sr_load(&row->next, relaxed));
        self->left = reading->length - 1;
        self->pick++;
    }
    self->row = (uintptr_t)row;
    self->gap = (uintptr_t)gap * ring->stride;
}

static SR_INLINE void prefetch_next(const sr_ring *ring, const sr_reading *reading,
                                    prefetcher *self) {
    while (SR_RARELY(!self->left)) turn(ring, reading, self);
    self->row += self->gap;
    self->left--;
    sr_prefetch_row(reading, (const sr_record *)self->row);
}

static prefetcher start_prefetching(const sr_ring *ring, const sr_reading *reading,
                                    const sr_pick *first, const sr_pick *end) {
    prefetcher self = {.pick = first, .end = end};
    for (size_t row = 0; row < AHEAD; row++) prefetch_next(ring, reading, &self);
    return self;
}

/* Copies up to `most` steps that follow or precede `step` beside batch row `index`, and returns how
 * many. A step that is overwritten meanwhile ends the run. */
static SR_INLINE size_t copy_run(const sr_ring *ring, const sr_reading *reading, sr_place step,
                                 size_t index, size_t most, bool forward, prefetcher *ahead) {
    sr_walker walker = sr_new_walker(ring);
    const sr_reading own = *reading; /* which need not be loaded again after each barrier */
    size_t done = 0;
    while (done < most) {
        sr_pick picks[SR_BLOCK];
        size_t count = 0, wanted = most - done < SR_BLOCK ? most - done : SR_BLOCK;
        while (count < wanted && sr_walk(ring, &walker, &step, own.first, forward)) {
            prefetch_next(ring, &own, ahead);
            size_t away = done + count + 1;
            size_t place = forward ? index + away : index - away;
            if (own.step_ids) own.step_ids[place] = step.id;
            if (own.first) own.first[place] = sr_starts_episode(step.back);
            picks[count++] = (sr_pick){step.row, step.row, step.id, step.id, place, true};
        }
        sr_gather_rows(ring, reading, picks, count);
        for (size_t i = 0; i < count; i++, done++)
            if (!picks[i].ok) return done;
        if (count < SR_BLOCK) break;
    }
    return done;
}

static void pad(const sr_ring *ring, const sr_reading *reading, size_t start, size_t stop) {
    if (start == stop) return;
    sr_zero_rows(ring, reading, start, stop);
    memset(reading->mask + start, 0, stop - start);
    for (size_t i = start; reading->step_ids && i < stop; i++) reading->step_ids[i] = -1;
}

/* Returns how many rows it has, without its padding; or 0 if it cannot be used. */
static size_t gather_sequence(const sr_ring *ring, const sr_reading *reading, sr_pick pick,
                              prefetcher *ahead) {
    size_t start = pick.index * (reading->burn_in + reading->length);
    size_t drawn = pick.index = start + reading->burn_in;
    sr_place step;
    if (!sr_visit(ring, pick.row, pick.id, &step)) return 0;
    sr_gather_rows(ring, reading, &pick, 1);
    if (!pick.ok) return 0;
    if (reading->step_ids) reading->step_ids[drawn] = pick.id;
    size_t before = copy_run(ring, reading, step, drawn, reading->burn_in, false, ahead);
    size_t after = copy_run(ring, reading, step, drawn, reading->length - 1, true, ahead);
    if (reading->first) {
        reading->first[drawn] = sr_starts_episode(step.back);
        if (before + 1 + after < reading->burn_in + reading->length) return 0;
    }
    pad(ring, reading, start, drawn - before);
    memset(reading->mask + drawn - before, 1, before + 1 + after);
    pad(ring, reading, drawn + 1 + after, drawn + reading->length);
    return before + 1 + after;
}

void sr_gather_sequences(const sr_ring *ring, const sr_reading *reading, sr_pick *picks,
                         size_t count) {
    prefetcher ahead = start_prefetching(ring, reading, picks, picks + count);
    for (sr_pick *pick = picks; pick < picks + count; pick++) {
        size_t rows = pick->ok ? gather_sequence(ring, reading, *pick, &ahead) : 0;
        pick->ok = rows > 0;
        if (rows < reading->burn_in + reading->length)
            ahead = start_prefetching(ring, reading, pick + 1, picks + count);
    }
}
