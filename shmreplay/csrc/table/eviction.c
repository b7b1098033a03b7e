#include "eviction.h"

#include "floor.h"

static const sr_eviction *const RULES[] = {&sr_reservoir};

const sr_eviction *sr_eviction_named(const char *name) {
    for (size_t i = 0; i < sizeof RULES / sizeof *RULES; i++)
        if (!strcmp(RULES[i]->name, name)) return RULES[i];
    return NULL;
}

/* The head, with the claimer's floor in step with it. */
static int64_t settled_head(sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    for (;;) {
        sr_heed_floor(claimer);
        int64_t head = atomic_load(&ring->control->head);
        if (head & SR_CLEARING) sr_finish_clear(ring);
        else if (sr_floor(ring) == claimer->floor) return head;
    }
}

/* The lowest id at the position that is `least` or more, and that only this writer may use. */
static int64_t own_id(const sr_claimer *claimer, size_t position, int64_t least) {
    const sr_ring *ring = claimer->ring;
    uint64_t capacity = (uint64_t)ring->capacity, period = capacity * ring->slot_count;
    uint64_t wanted = (uint64_t)(claimer->slot - ring->slots) * capacity + position;
    return least +
           (int64_t)((wanted + period - ((uint64_t)least - (uint64_t)ring->origin) % period) %
                     period);
}

static sr_status discard(sr_claimer *claimer) {
    sr_count_unkept(claimer);
    return SR_NOT_KEPT;
}

__attribute__((noinline)) sr_status sr_claim_by_rule(sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    size_t chosen = SR_NO_POSITION;
    for (;;) {
        int64_t head = settled_head(claimer), id = head;
        int64_t start = claimer->floor > ring->origin ? claimer->floor : ring->origin;
        if (head < start || head > SR_MAX_ID) return SR_CORRUPT;
        bool full = (uint64_t)head - (uint64_t)start >= (uint64_t)ring->capacity;
        if (full && chosen == SR_NO_POSITION) {
            chosen = ring->eviction->choose(claimer);
            if (chosen == SR_NO_POSITION) return discard(claimer);
        }

        size_t position = full ? chosen : sr_position(ring, id);
        _Atomic uint64_t *stamp = &sr_record_at(ring, position)->stamp;
        uint64_t old = sr_load(stamp, acquire);
        if (full) {
            int64_t filled = start + ring->capacity;
            id = own_id(claimer, position, sr_id(old) < filled ? filled : sr_id(old) + 1);
        }
        if (id > SR_MAX_ID) return SR_CORRUPT;
        SR_PAUSE("eviction.chosen");
        if (id >= head && !sr_swap(&ring->control->head, &head, id + 1)) continue;
        for (; sr_state(old) != SR_BUSY && sr_id(old) < id; old = sr_load(stamp, acquire))
            if (sr_own(claimer, id, position, old, SR_ROW)) return SR_OK;
        if (full) return discard(claimer); /* another add overlaps this one, at that position */
    }
}
