/* The kernel's part of a futex. A thread does not really sleep: a scenario asks `sleepers`. */
#include <stdatomic.h>

#include "os/system.h"

int sleepers;

/* The kernel sees the newest value of the word, as only a change to it is sure to. */
void sr_futex_wait(const void *word, uint32_t expected, int64_t microseconds) {
    if ((uint32_t)atomic_fetch_add((uint64_t *)word, 0) == expected) sleepers++;
}

/* It touches the word, because a thread can be killed only at an access. */
void sr_futex_wake(const void *word) {
    atomic_fetch_add_explicit((uint64_t *)word, 0, memory_order_relaxed);
    sleepers = 0;
}

/* The model's ring is on no disk, but the linker does not know that. */
void sr_expect_pages(const void *start, size_t size) {}
