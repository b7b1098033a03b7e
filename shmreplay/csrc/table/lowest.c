/* The rule that keeps the rows of the highest rank.
 *
 * A call that adds n rows scans the ring once, and lists the n lowest positions in a binary heap.
 * Each row then replaces the top of that heap, if it ranks higher. The top is looked at again
 * before it is used, so the list follows this writer's own rows, and what others have done there.
 */
#include <stdlib.h>

#include "eviction.h"
#include "units.h"

#define AHEAD 32 /* records prefetched */

enum { EMPTY, HELD, BEING_WRITTEN }; /* in the order in which they are given up */

typedef struct {
    uint64_t rank;
    int64_t id;
    uint32_t position, state;
} candidate;

struct sr_lowest_list {
    candidate bound; /* no position that is left out was lower than this */
    size_t count, room;
    candidate heap[];
};

SR_NOT_INLINED uint64_t sr_rank_of(const sr_ring *ring, const char *value) {
    size_t size = ring->fields[ring->rank.field].size;
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * size - 1);
    if (size == 4) memcpy(&bits, value, 4);
    else if (size == 8) memcpy(&bits, value, 8);
    else memcpy(&bits, value, size);
    if (!ring->rank.infinity) return ring->rank.is_signed ? bits ^ sign : bits;
    uint64_t magnitude = bits & ~sign;
    if (magnitude > ring->rank.infinity) return 0; /* NaN */
    return bits & sign ? sign - magnitude : sign + magnitude;
}

/* Of equal ranks, the older row goes first. */
static bool is_lower(const candidate *one, const candidate *other) {
    if (one->state != other->state) return one->state < other->state;
    return one->rank != other->rank ? one->rank < other->rank : one->id < other->id;
}

/* `unit` is that of the rank, if it is rewritable. */
static candidate look_at(const sr_ring *ring, const sr_unit *unit, size_t position) {
    const sr_record *row = sr_record_at(ring, position);
    size_t offset = ring->fields[ring->rank.field].offset;
    uint64_t stamp = sr_load(&row->stamp, acquire); /* R1 */
    candidate found = {0, sr_id(stamp), (uint32_t)position, BEING_WRITTEN};
    if (sr_state(stamp) == SR_BUSY) return found;
    if (sr_state(stamp) != SR_ROW || found.id < sr_floor(ring)) {
        found.state = EMPTY;
        return found;
    }
    if (!unit) found.rank = sr_rank_of(ring, (const char *)row + offset);
    else SR_READ_UNIT(unit, row, base, found.rank = sr_rank_of(ring, base + offset))
    if (sr_unchanged(row, found.id)) found.state = HELD;
    return found;
}

static void sift_down(sr_lowest_list *list, size_t at, bool lowest_on_top) {
    candidate *heap = list->heap, moved = heap[at];
    for (size_t child; (child = 2 * at + 1) < list->count; at = child) {
        if (child + 1 < list->count && is_lower(&heap[child + 1], &heap[child]) == lowest_on_top)
            child++;
        if (is_lower(&heap[child], &moved) != lowest_on_top) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static void make_heap(sr_lowest_list *list, bool lowest_on_top) {
    for (size_t at = list->count / 2; at--;) sift_down(list, at, lowest_on_top);
}

static void scan(const sr_ring *ring, const sr_unit *unit, sr_lowest_list *list) {
    size_t capacity = (size_t)ring->capacity, offset = ring->fields[ring->rank.field].offset;
    list->count = 0;
    for (size_t position = 0; position < capacity; position++) {
        if (position + AHEAD < capacity) {
            sr_prefetch_line(sr_record_at(ring, position + AHEAD));
            sr_prefetch_line((const char *)sr_record_at(ring, position + AHEAD) + offset);
        }
        candidate found = look_at(ring, unit, position);
        if (found.state == BEING_WRITTEN) continue;
        if (list->count < list->room) {
            list->heap[list->count++] = found;
            if (list->count == list->room) make_heap(list, false);
        } else if (is_lower(&found, list->heap)) {
            list->heap[0] = found;
            sift_down(list, 0, false);
        }
    }
    bool lists_all = list->count < list->room || list->room == capacity;
    list->bound = lists_all ? (candidate){UINT64_MAX, INT64_MAX, 0, HELD} : list->heap[0];
    make_heap(list, true);
}

static sr_lowest_list *new_list(const sr_claimer *claimer) {
    size_t capacity = (size_t)claimer->ring->capacity;
    size_t room = claimer->wanted < capacity ? claimer->wanted : capacity;
    if (!room) room = 1;
    sr_lowest_list *list = malloc(sizeof *list + room * sizeof(candidate));
    if (list) *list = (sr_lowest_list){.room = room};
    return list;
}

static sr_status choose_lowest(sr_claimer *claimer, sr_victim *victim) {
    const sr_ring *ring = claimer->ring;
    const sr_unit *unit = sr_unit_at(ring, ring->fields[ring->rank.field].offset);
    if (!claimer->lowest && !(claimer->lowest = new_list(claimer))) return SR_NO_MEMORY;
    sr_lowest_list *list = claimer->lowest;
    candidate *top = list->heap;
    for (;;) {
        if (!list->count || is_lower(&list->bound, top)) scan(ring, unit, list);
        if (!list->count) return SR_NOT_KEPT; /* every position is being written */
        SR_PAUSE("eviction.listed");
        candidate now = look_at(ring, unit, top->position);
        if (now.state == top->state && now.rank == top->rank && now.id == top->id) break;
        *top = now;
        sift_down(list, 0, true);
    }
    if (top->state == HELD && claimer->rank <= top->rank) return SR_NOT_KEPT;
    *victim = (sr_victim){top->position, top->id};
    return SR_OK;
}

const sr_eviction sr_lowest = {"lowest", choose_lowest};
