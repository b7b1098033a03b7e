#include "pieces.h"

#include <stdlib.h>

#include "links.h"
#include "units.h"
#include "vacancy.h"

#define AHEAD 32         /* records prefetched */
#define RECENT (1 << 16) /* a pass remembers the parts of so many ids */
#define MOST_REWARDS 4096

/* The caller checks the row's stamp afterwards. */
static inline unsigned ending_of(const sr_step_fields *fields, const sr_place *place) {
    if (!fields->reward) return place->next == sr_marked_end(place->id) ? SR_MARKED_END : 0;
    const char *row = (const char *)place->row;
    return (row[fields->terminated->offset] ? SR_TERMINATED : 0) |
           (row[fields->truncated->offset] ? SR_TRUNCATED : 0);
}

static inline bool step_back(const sr_ring *ring, sr_place *place) {
    sr_place earlier = *place;
    if (!sr_backward(ring, &earlier, false) || earlier.next != place->id) return false;
    *place = earlier;
    return true;
}

static bool visit_id(const sr_ring *ring, int64_t id, sr_place *place) {
    return id >= 0 && id <= SR_MAX_ID && sr_visit(ring, sr_record_of(ring, id), id, place);
}

typedef struct {
    const sr_ring *ring;
    const sr_step_fields *fields;
    const sr_unit *reward_unit; /* if the reward is rewritable */
    size_t rewards;             /* elements in one */
    int64_t head;
    uint32_t *recent; /* by id: the index of the part that the row was added to */
    sr_part_list *list;
} pass;

static bool begin_part(const pass *self, const sr_place *place, int64_t before) {
    sr_part_list *list = self->list;
    if (list->count == list->room) {
        size_t room = 2 * list->room + 64;
        sr_episode_part *parts = realloc(list->parts, room * sizeof *parts);
        if (parts) list->parts = parts;
        double *totals = realloc(list->totals, (room * self->rewards + 1) * sizeof *totals);
        if (totals) list->totals = totals;
        if (!parts || !totals) return false;
        list->room = room;
    }
    memset(list->totals + list->count * self->rewards, 0, self->rewards * sizeof(double));
    list->parts[list->count++] =
        (sr_episode_part){.first = place->id,
                          .before = before == place->id ? -1 : before,
                          .flags = sr_starts_episode(place->back) ? SR_FROM_START : 0};
    return true;
}

static inline void read_reward(const pass *self, const sr_record *row, float *reward) {
    const sr_field *field = self->fields->reward;
    if (self->reward_unit)
        SR_READ_UNIT(self->reward_unit, row, base,
                     memcpy(reward, base + field->offset, field->size))
    else if (self->rewards == 1) memcpy(reward, (const char *)row + field->offset, sizeof *reward);
    else if (self->rewards) memcpy(reward, (const char *)row + field->offset, field->size);
}

static bool pass_over(const pass *self, size_t start, size_t stop) {
    sr_part_list *list = self->list;
    float reward[MOST_REWARDS];
    for (size_t position = start; position < stop; position++) {
        sr_place place;
        if (position + AHEAD < stop) sr_prefetch_line(sr_record_at(self->ring, position + AHEAD));
        if (!sr_visit_position(self->ring, position, &place) || place.id >= self->head) continue;
        unsigned ending = ending_of(self->fields, &place);
        read_reward(self, place.row, reward);
        if (!sr_unchanged(place.row, place.id)) continue;

        int64_t before = place.id - sr_reach(place.back, false);
        size_t index = self->recent[(uint64_t)before % RECENT];
        bool continues = index < list->count && list->parts[index].last == before &&
                         list->parts[index].after == place.id;
        if (!continues) {
            index = list->count;
            if (!begin_part(self, &place, before)) return false;
        }
        self->recent[(uint64_t)place.id % RECENT] = (uint32_t)index;
        sr_episode_part *part = &list->parts[index];
        part->last = place.id;
        part->after = place.next;
        part->length++;
        part->flags |= ending;
        double *totals = list->totals + index * self->rewards;
        for (size_t e = 0; e < self->rewards; e++) totals[e] += reward[e];
    }
    return true;
}

bool sr_list_parts(const sr_ring *ring, const sr_step_fields *fields, sr_part_list *list) {
    pass self = {.ring = ring, .fields = fields, .head = sr_head(ring), .list = list};
    if (fields->reward) {
        self.reward_unit = sr_unit_at(ring, fields->reward->offset);
        self.rewards = fields->reward->size / sizeof(float);
    }
    int64_t oldest = self.head - ring->capacity, floor = sr_floor(ring);
    if (oldest < floor) oldest = floor;
    if (oldest < ring->origin) oldest = ring->origin;
    bool ok = self.rewards <= MOST_REWARDS && (self.recent = calloc(RECENT, sizeof *self.recent));
    sr_scan scan = sr_scan_rows(ring, sr_span_between(ring, oldest, self.head));
    while (ok && sr_scan_next(ring, &scan)) ok = pass_over(&self, scan.start, scan.stop);
    free(self.recent);
    return ok;
}

typedef struct {
    int64_t *ids; /* NULL once memory has run out */
    size_t count, room;
} id_list;

static bool append(id_list *list, int64_t id) {
    if (list->ids && list->count == list->room) {
        int64_t *ids = realloc(list->ids, (list->room *= 2) * sizeof *ids);
        if (!ids) free(list->ids);
        list->ids = ids;
    }
    if (list->ids) list->ids[list->count++] = id;
    return list->ids;
}

int64_t *sr_piece_ids(const sr_ring *ring, int64_t id, size_t *count) {
    id_list list = {malloc(64 * sizeof(int64_t)), 0, 64};
    sr_place given;
    if (visit_id(ring, id, &given)) {
        sr_place place = given;
        while (append(&list, place.id) && step_back(ring, &place)) {}
        for (size_t low = 0, high = list.count - 1; list.ids && low < high; low++, high--) {
            int64_t later = list.ids[low];
            list.ids[low] = list.ids[high];
            list.ids[high] = later;
        }
        place = given;
        while (sr_forward(ring, &place, false) && append(&list, place.id)) {}
    }
    *count = list.count;
    return list.ids;
}

/* Streams mostly advance by the same distance each step, so one link foretells the next few. */
static void anticipate(const sr_ring *ring, const sr_offsets *wanted, int64_t id) {
    const sr_record *row = sr_record_of(ring, id), *earlier = row, *later = row;
    int64_t next = sr_load(&row->next, relaxed), back = sr_reach(row->back, false);
    int64_t gap = next < 0 ? 0 : sr_distance(next, id);
    for (int64_t step = 1; gap && step <= wanted->offsets[wanted->count - 1] && step <= AHEAD;
         step++)
        sr_prefetch_line(later = sr_record_from(ring, later, gap));
    for (int64_t step = -1; back && step >= wanted->offsets[0] && step >= -AHEAD; step--)
        sr_prefetch_line(earlier = sr_record_from(ring, earlier, -back));
}

/* For the first `count` offsets, which are negative. */
static void find_earlier(const sr_ring *ring, const sr_offsets *wanted, size_t count,
                         sr_place place, int64_t *found) {
    int64_t at = 0;
    for (; count; count--) {
        while (at > wanted->offsets[count - 1] && step_back(ring, &place)) at--;
        if (at > wanted->offsets[count - 1]) break;
        found[wanted->columns[count - 1]] = place.id;
    }
    int64_t edge = wanted->repeat_edge && sr_starts_episode(place.back) ? place.id : -1;
    for (; count; count--) found[wanted->columns[count - 1]] = edge;
}

/* For the offsets from `index` on. */
static void find_later(const sr_ring *ring, const sr_step_fields *fields, const sr_offsets *wanted,
                       size_t index, sr_place place, int64_t *found) {
    int64_t at = 0;
    for (; index < wanted->count; index++) {
        while (at < wanted->offsets[index] && sr_forward(ring, &place, false)) at++;
        if (at < wanted->offsets[index]) break;
        found[wanted->columns[index]] = place.id;
    }
    if (index == wanted->count) return;
    bool repeats =
        wanted->repeat_edge && ending_of(fields, &place) && sr_unchanged(place.row, place.id);
    for (; index < wanted->count; index++) found[wanted->columns[index]] = repeats ? place.id : -1;
}

void sr_nearby(const sr_ring *ring, const sr_step_fields *fields, const sr_offsets *wanted,
               const int64_t *ids, size_t count, int64_t *found) {
    size_t negative = 0;
    while (negative < wanted->count && wanted->offsets[negative] < 0) negative++;
    for (size_t i = 0; i < count && wanted->count; i++, found += wanted->count) {
        if (i + 8 < count) sr_prefetch_line(sr_record_of(ring, ids[i + 8]));
        if (i + 2 < count) anticipate(ring, wanted, ids[i + 2]);
        sr_place place;
        if (visit_id(ring, ids[i], &place)) {
            find_earlier(ring, wanted, negative, place, found);
            find_later(ring, fields, wanted, negative, place, found);
        } else {
            for (size_t column = 0; column < wanted->count; column++) found[column] = -1;
        }
    }
}
