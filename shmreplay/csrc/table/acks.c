#include "acks.h"

#include "cursor.h"
#include "events.h"

static uint32_t word_for(const sr_ring *ring, int64_t id, unsigned number) {
    return (uint32_t)(sr_lap(ring, id) + 1) << 8 | number;
}

static _Atomic uint32_t *owner_of(const sr_ring *ring, sr_member member, int64_t id) {
    return &member.group->owners[sr_position(ring, id)];
}

/* One load tells both. A second one could see the next row at this position, which is not done. */
static bool is_undone(const sr_ring *ring, sr_member member, int64_t id) {
    if (id < 0 || id > SR_MAX_ID) return false;
    uint64_t stamp = sr_load(&sr_record_of(ring, id)->stamp, acquire);
    if (stamp & sr_seen_bit(member.seat)) return false;
    return (stamp & ~SR_SEEN_BITS) == sr_stamp(id, SR_ROW) && id >= sr_floor(ring);
}

/* For a word that was loaded just now. */
static bool offers(const sr_ring *ring, sr_member member, uint32_t word, int64_t id) {
    unsigned number = word & 0xff;
    bool has_owner = number && number != SR_RETURNED && word == word_for(ring, id, number);
    return !has_owner && is_undone(ring, member, id);
}

bool sr_is_on_offer(const sr_ring *ring, sr_member member, int64_t id) {
    return offers(ring, member, sr_load(owner_of(ring, member, id), acquire), id);
}

bool sr_take_offered(const sr_ring *ring, sr_member member, int64_t id) {
    _Atomic uint32_t *owner = owner_of(ring, member, id);
    uint32_t word = sr_load(owner, acquire); /* K1 */
    do {
        if (!offers(ring, member, word, id)) return false;
        SR_PAUSE("member.taking");
    } while (!sr_swap(owner, &word, word_for(ring, id, member.number))); /* K2 */
    SR_PAUSE("member.taken");
    return true;
}

static bool acknowledge(const sr_ring *ring, sr_member member, int64_t id) {
    _Atomic uint32_t *owner = owner_of(ring, member, id);
    uint32_t ours = word_for(ring, id, member.number);
    if (sr_load(owner, relaxed) != ours || !is_undone(ring, member, id)) return false;
    if (!sr_mark_seen(sr_record_of(ring, id), id, sr_seen_bit(member.seat))) return false;
    SR_PAUSE("member.acknowledged");
    sr_swap(owner, &ours, word_for(ring, id, 0)); /* K3 */
    return true;
}

/* The rows are counted first, so that a kill makes none of them look missed. */
void sr_acknowledge(const sr_ring *ring, sr_member member, const int64_t *ids, uint8_t *done,
                    size_t count) {
    _Atomic int64_t *taken = &ring->groups[member.seat].taken;
    int64_t refused = 0;
    sr_add(taken, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        done[i] = acknowledge(ring, member, ids[i]);
        if (!done[i]) refused++;
    }
    if (refused) sr_add(taken, -refused);
    sr_notify(&ring->control->events[SR_ROOM_FREED]);
}

static void return_row(const sr_ring *ring, sr_member member, int64_t id) {
    uint32_t ours = word_for(ring, id, member.number);
    sr_swap(owner_of(ring, member, id), &ours, word_for(ring, id, SR_RETURNED));
    SR_PAUSE("member.returned");
}

static void announce_returns(const sr_ring *ring, sr_member member) {
    atomic_fetch_add(&member.group->returned, 1); /* K4 */
    sr_notify(&ring->control->events[SR_ROWS_CAME]);
}

void sr_give_back(const sr_ring *ring, sr_member member, const int64_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++) return_row(ring, member, ids[i]);
    announce_returns(ring, member);
}

/* The row that the position's word is about, if it is there and not done; or -1. */
static int64_t row_named(const sr_ring *ring, sr_member member, size_t position, uint32_t word) {
    int64_t id = sr_id(sr_load(&sr_record_at(ring, position)->stamp, acquire));
    bool is_named = word == word_for(ring, id, word & 0xff) && is_undone(ring, member, id);
    return is_named ? id : -1;
}

void sr_give_back_all(const sr_ring *ring, sr_member member) {
    for (size_t position = 0, extent = sr_extent(ring); position < extent; position++) {
        uint32_t word = sr_load(&member.group->owners[position], acquire);
        if ((word & 0xff) != member.number) continue;
        int64_t id = row_named(ring, member, position, word);
        if (id >= 0) return_row(ring, member, id);
    }
    announce_returns(ring, member);
}

size_t sr_list_owned(const sr_ring *ring, sr_member member, int64_t *ids, size_t room) {
    size_t count = 0;
    for (size_t position = 0, extent = sr_extent(ring); position < extent; position++) {
        uint32_t word = sr_load(&member.group->owners[position], acquire);
        if ((word & 0xff) != member.number) continue;
        int64_t id = row_named(ring, member, position, word);
        if (id < 0) continue;
        if (count < room) ids[count] = id;
        count++;
    }
    return count;
}

void sr_count_owned(const sr_ring *ring, sr_member anyone, int64_t *counts) {
    for (size_t position = 0, extent = sr_extent(ring); position < extent; position++) {
        uint32_t word = sr_load(&anyone.group->owners[position], acquire);
        if (word & 0xff && row_named(ring, anyone, position, word) >= 0) counts[word & 0xff]++;
    }
}
