/* How often each id is in a batch: a hash table that the threads filling the batch share. */
#ifndef SR_REPEATS_H
#define SR_REPEATS_H

#include "protocol.h"
#include "random.h"

typedef struct {
    _Atomic int64_t key; /* 1 + the id, or 0 */
    _Atomic uint32_t count;
} sr_repeats_entry;

/* Only ids that are in the batch are entered, and there is room for twice that many. */
typedef struct {
    sr_repeats_entry *entries; /* NULL if nothing is counted */
    size_t size;               /* a power of two */
} sr_repeats;

/* The id's entry, or the free one where it belongs. */
static inline sr_repeats_entry *sr_repeats_find(const sr_repeats *repeats, int64_t id) {
    for (size_t at = sr_random(&(uint64_t){(uint64_t)id});; at++) {
        sr_repeats_entry *entry = &repeats->entries[at & (repeats->size - 1)];
        int64_t key = atomic_load(&entry->key);
        if (!key || key == id + 1) return entry;
    }
}

static inline uint32_t sr_repeats_count(const sr_repeats *repeats, int64_t id) {
    sr_repeats_entry *entry = sr_repeats_find(repeats, id);
    return atomic_load(&entry->key) == id + 1 ? atomic_load(&entry->count) : 0;
}

/* False if the id is there `most` times already. */
static inline bool sr_repeats_add(const sr_repeats *repeats, int64_t id, uint32_t most) {
    sr_repeats_entry *entry;
    int64_t key;
    if (!most) return false;
    do entry = sr_repeats_find(repeats, id), key = 0;
    while (!sr_swap(&entry->key, &key, id + 1) && key != id + 1);
    uint32_t count = atomic_load(&entry->count);
    while (count < most)
        if (sr_swap(&entry->count, &count, count + 1)) return true;
    return false;
}

#endif
