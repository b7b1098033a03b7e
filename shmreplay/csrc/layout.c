#include "layout.h"

static size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

size_t sr_lay_out(sr_ring *ring, char *base) {
    /* These bounds keep every sum and product below 2**63. */
    if (ring->capacity < 1 || ring->capacity > SR_MAX_CAPACITY || ring->stride < sizeof(sr_row) ||
        ring->stride > (size_t)1 << 31 || ring->stride % 8 || ring->slot_count < 1 ||
        ring->slot_count > (size_t)1 << 20)
        return 0;

    size_t at = sizeof(sr_control) + (ring->slot_count + SR_READER_SLOTS) * sizeof(sr_slot);
    ring->level_count = 0;
    for (size_t nodes = (size_t)ring->capacity; ring->prioritized; nodes /= SR_FANOUT) {
        nodes = round_up(nodes, SR_FANOUT);
        if (base) ring->levels[ring->level_count] = (_Atomic uint64_t *)(base + at);
        ring->level_size[ring->level_count++] = nodes;
        at += nodes * sizeof(uint64_t);
        if (nodes == SR_FANOUT) break;
    }
    if (base) {
        ring->control = (sr_control *)base;
        ring->slots = (sr_slot *)(base + sizeof(sr_control));
        ring->rows = base + at;
        ring->origin = ring->control->origin;
    }
    return at + (size_t)ring->capacity * ring->stride;
}

bool sr_fields_fit(const sr_ring *ring) {
    if (ring->stack > SR_MAX_STACK || SR_ROW_HEADER + 8 * ring->stack > ring->stride ||
        ring->obs_count > ring->next_obs || ring->next_obs > ring->field_count ||
        ring->next_obs + ring->obs_count + 2 > ring->field_count)
        return false;
    for (size_t f = 0; f < ring->field_count; f++) {
        const sr_field *field = &ring->fields[f];
        size_t stored = field->size;
        if (field->outer) {
            if (__builtin_mul_overflow(field->outer, field->inner, &stored) ||
                stored > ring->stride || stored * ring->stack != field->size)
                return false;
        }
        if (field->offset < offsetof(sr_row, reward) || field->offset > ring->stride ||
            stored > ring->stride - field->offset)
            return false;
    }
    return true;
}
