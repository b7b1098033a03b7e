#include "eviction.h"

#include "floor.h"

static const sr_eviction *const RULES[] = {&sr_reservoir, &sr_lowest};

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

static int64_t first_id_from(const sr_ring *ring, size_t position, int64_t least) {
    size_t capacity = (size_t)ring->capacity;
    return least + (int64_t)((position + capacity - sr_position(ring, least)) % capacity);
}

static bool may_replace(sr_victim victim, uint64_t old, int64_t id) {
    if (victim.id != SR_ANY_RECORD && sr_id(old) != victim.id) return false;
    return sr_state(old) != SR_BUSY && sr_id(old) < id;
}

SR_NOT_INLINED sr_status sr_claim_by_rule(sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    sr_victim chosen = {SR_NO_POSITION, SR_ANY_RECORD};
    for (;;) {
        int64_t head = settled_head(claimer), id = head;
        int64_t start = claimer->floor > ring->origin ? claimer->floor : ring->origin;
        if (head < start || head > SR_MAX_ID) return SR_CORRUPT;
        bool full = (uint64_t)head - (uint64_t)start >= (uint64_t)ring->capacity;
        if (full && chosen.position == SR_NO_POSITION) {
            sr_status status = ring->eviction->choose(claimer, &chosen);
            if (status != SR_OK) return status == SR_NOT_KEPT ? discard(claimer) : status;
        }

        sr_victim victim = full ? chosen : (sr_victim){sr_position(ring, id), SR_ANY_RECORD};
        _Atomic uint64_t *stamp = &sr_record_at(ring, victim.position)->stamp;
        uint64_t old = sr_load(stamp, acquire);
        if (victim.id != SR_ANY_RECORD) {
            if (victim.id >= sr_head(ring)) return SR_CORRUPT;
            id = first_id_from(ring, victim.position, head);
        } else if (full) {
            int64_t filled = start + ring->capacity;
            id = own_id(claimer, victim.position, sr_id(old) < filled ? filled : sr_id(old) + 1);
        }
        if (id > SR_MAX_ID) return SR_CORRUPT;
        SR_PAUSE("eviction.chosen");
        if (id >= head && !sr_swap(&ring->control->head, &head, id + 1)) continue;
        for (; may_replace(victim, old, id); old = sr_load(stamp, acquire))
            if (sr_own(claimer, id, victim.position, old, SR_ROW)) return SR_OK;
        /* Another add overlaps this one, at that position. */
        if (full && victim.id == SR_ANY_RECORD) return discard(claimer);
        if (full) chosen.position = SR_NO_POSITION;
    }
}
