/* Following links where the time for each one counts: in sequences and n-step returns.
 *
 * Unlike links.h, this checks no stamp a second time. Nothing that it has seen of a row may be
 * trusted before the caller has done R3 and R4. */
#ifndef SR_WALKING_H
#define SR_WALKING_H

#include "links.h"

/* The gap between a stream's rows mostly repeats. With its bytes at hand, the processor can load a
 * row before the link to it has arrived. */
typedef struct {
    int64_t gap;      /* in ids; negative when it goes backward */
    size_t gap_bytes; /* how far forward round the ring that is */
    size_t stride;
    const char *start; /* of the records */
    size_t size;
} sr_walker;

static SR_INLINE sr_walker sr_new_walker(const sr_ring *ring) {
    return (sr_walker){
        .stride = ring->stride, .start = ring->rows, .size = (size_t)ring->capacity * ring->stride};
}

/* 0 if `next` leads nowhere. */
static SR_INLINE int64_t sr_gap_to(int64_t id, int64_t next) {
    return next > id && next <= SR_MAX_ID ? next - id : 0;
}

static SR_INLINE void sr_set_gap(const sr_ring *ring, sr_walker *walker, int64_t gap) {
    if (SR_RARELY(gap != walker->gap)) {
        const sr_record *reached = sr_record_from(ring, sr_record_at(ring, 0), gap);
        walker->gap = gap;
        walker->gap_bytes = (size_t)((const char *)reached - walker->start);
    }
}

/* Where the stream may be after so many more steps. It is only fit to be prefetched. */
static SR_INLINE const sr_record *sr_foresee(const sr_walker *walker, const sr_record *row,
                                             size_t steps) {
    return (const sr_record *)((uintptr_t)row + steps * (uintptr_t)walker->gap * walker->stride);
}

/* Moves `place` on by one row, unless the stream ends there, or the episode and not `across`. */
static SR_INLINE bool sr_walk(const sr_ring *ring, sr_walker *walker, sr_place *place, bool across,
                              bool forward) {
    int64_t gap = forward ? sr_gap_to(place->id, place->next) : -sr_reach(place->back, across);
    if (SR_RARELY(!gap)) return false;
    sr_set_gap(ring, walker, gap);
    SR_PAUSE("link.following");
    size_t at = (size_t)((const char *)place->row - walker->start) + walker->gap_bytes;
    if (SR_RARELY(at >= walker->size)) at -= walker->size;
    const sr_record *row = (const sr_record *)(walker->start + at);
    int64_t id = place->id + gap;
    /* R1. Going forward, it began above the floor and stays there. */
    if (SR_RARELY(forward ? !sr_has_row_stamp(row, id) : !sr_is_row(ring, row, id))) return false;
    uint32_t back = row->back;
    if (SR_RARELY(forward && !sr_leads_back(back, across, gap))) return false;
    *place = (sr_place){row, id, sr_load(&row->next, acquire), back};
    return true;
}

#endif
