#include "units.h"

#include "bytes.h"
#include "links.h"

#define SPOILED UINT64_C(2)
#define HOLDER ((SR_UNIT_VERSION - 1) & ~UINT64_C(3))

/* A holder is generation << 10 | (seat + 1) << 2. */
static uint64_t holder_of(size_t seat, uint32_t generation) {
    return ((uint64_t)generation << 10 | (seat + 1) << 2) & HOLDER;
}

/* The next version of a word, with no holder and the same current copy. */
static uint64_t freed(uint64_t word) { return (word & ~(HOLDER | SPOILED)) + SR_UNIT_VERSION; }

const sr_unit *sr_unit_at(const sr_ring *ring, size_t offset) {
    for (const sr_unit *unit = ring->units; unit < ring->units + ring->unit_count; unit++)
        if (offset - unit->offset < unit->size) return unit;
    return NULL;
}

static void copy_out(const sr_ring *ring, const sr_unit *unit, const char *base,
                     char *const *columns, size_t index) {
    for (size_t f = unit->first; f < unit->stop; f++) {
        const sr_field *field = &ring->fields[f];
        if (!columns[f]) continue;
        sr_copy(columns[f] + index * field->size, base + field->offset, field->size);
        SR_PAUSE("unit.copied");
    }
}

static void copy_in(const sr_ring *ring, const sr_unit *unit, char *base, char *const *columns,
                    size_t index) {
    for (size_t f = unit->first; f < unit->stop; f++) {
        const sr_field *field = &ring->fields[f];
        sr_copy(base + field->offset, columns[f] + index * field->size, field->size);
        SR_PAUSE("unit.filling");
    }
}

void sr_read_units(const sr_ring *ring, const sr_record *row, char *const *columns, size_t index) {
    for (const sr_unit *unit = ring->units; unit < ring->units + ring->unit_count; unit++) {
        size_t wanted = unit->first;
        while (wanted < unit->stop && !columns[wanted]) wanted++;
        if (wanted < unit->stop)
            SR_READ_UNIT(unit, row, base, copy_out(ring, unit, base, columns, index))
    }
}

void sr_store_units(const sr_ring *ring, sr_record *row, char *const *columns, size_t index) {
    for (const sr_unit *unit = ring->units; unit < ring->units + ring->unit_count; unit++) {
        _Atomic uint64_t *at = sr_unit_word(unit, row);
        uint64_t word = atomic_load(at);
        SR_PAUSE("unit.spoiling");
        while (word & HOLDER && !sr_swap(at, &word, word | SPOILED)) {}     /* N1 */
        copy_in(ring, unit, sr_unit_base(unit, row, word), columns, index); /* N2 */
    }
}

uint64_t sr_new_holder(const sr_ring *ring, size_t seat) {
    return holder_of(seat, atomic_fetch_add(&ring->generations[seat], 1) + 1);
}

/* U1. Returns the word as claimed, or 0. */
static uint64_t claim(const sr_ring *ring, _Atomic uint64_t *at, uint64_t holder,
                      uint8_t *in_the_way) {
    uint64_t word = atomic_load(at), claimed;
    do {
        size_t seat = (word >> 2 & 0xff) - 1;
        if (seat < SR_UPDATER_SEATS &&
            (word & HOLDER) == holder_of(seat, atomic_load(&ring->generations[seat]))) {
            in_the_way[seat] = true;
            return 0;
        }
        claimed = (word & HOLDER ? freed(word) : word & ~SPOILED) | holder;
        SR_PAUSE("unit.claiming");
    } while (!sr_swap(at, &word, claimed));
    return claimed;
}

static bool update_unit(const sr_ring *ring, const sr_unit *unit, sr_record *row, int64_t id,
                        uint64_t word, char *const *columns, size_t index) {
    _Atomic uint64_t *at = sr_unit_word(unit, row);
    SR_PAUSE("unit.claimed");
    if ((atomic_load(&row->stamp) & ~SR_SEEN_BITS) == sr_stamp(id, SR_ROW)) { /* U2 */
        atomic_thread_fence(memory_order_release);                            /* U3 */
        copy_in(ring, unit, sr_unit_base(unit, row, ~word), columns, index);
        if (sr_swap(at, &word, freed(word) ^ 1)) return true; /* U4 */
    }
    SR_PAUSE("unit.giving_up");
    while (!sr_swap(at, &word, freed(word))) {}
    return false;
}

bool sr_update(const sr_ring *ring, uint64_t holder, int64_t id, char *const *columns, size_t index,
               uint8_t *in_the_way) {
    sr_record *row = sr_record_of(ring, id);
    sr_place place;
    if (id > SR_MAX_ID || !sr_visit(ring, row, id, &place)) return false;
    bool all = true;
    for (const sr_unit *unit = ring->units; unit < ring->units + ring->unit_count; unit++) {
        if (unit->first == unit->stop || !columns[unit->first]) continue;
        uint64_t word = claim(ring, sr_unit_word(unit, row), holder, in_the_way);
        all &= word && update_unit(ring, unit, row, id, word, columns, index);
    }
    return all;
}
