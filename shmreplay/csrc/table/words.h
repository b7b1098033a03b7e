/* The three operations on a shared word from which Python builds its own protocols, such as those
 * of the weights and the pool. All are sequentially consistent, and the two fences also order the
 * plain copies that Python makes before a load and after a store. */
#ifndef SR_WORDS_H
#define SR_WORDS_H

#include "protocol.h"

static inline int64_t sr_load_word(const _Atomic int64_t *word) {
    atomic_thread_fence(memory_order_acquire);
    return atomic_load(word);
}

static inline void sr_store_word(_Atomic int64_t *word, int64_t value) {
    atomic_store(word, value);
    atomic_thread_fence(memory_order_release);
}

static inline bool sr_swap_word(_Atomic int64_t *word, int64_t old, int64_t value) {
    return sr_swap(word, &old, value);
}

#endif
