/* Counts how the processes of one machine would pass a segment's cache lines between them.
 *
 * The core is compiled for ThreadSanitizer, so it reports each load and store by a call. This file
 * answers those calls in place of that library. Each process stands for a core whose cache forgets
 * nothing. They take turns at atomic changes, by a seeded chance, as if all ran at once. */
#define _GNU_SOURCE
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LINE 64
#define MOST_PROCESSES 64

typedef struct {
    uint64_t holders; /* a bit for each process that has the line in its cache */
    uint64_t losers;  /* and for each that had it until another wrote to it */
    uint64_t writes;  /* that took it from another process */
} line;

typedef struct {
    sem_t turns[MOST_PROCESSES];
    uint64_t running, missed_reads;
    line lines[];
} machine;

static machine *shared;
static uintptr_t base, size;
static int self = -1;
static unsigned seed;

static size_t line_count(void) { return size / LINE + 1; }

/* Before the processes are forked. */
void watch(uintptr_t start, uintptr_t bytes, int processes) {
    if (shared) munmap(shared, sizeof *shared + line_count() * sizeof(line));
    base = start;
    size = bytes;
    shared = mmap(NULL, sizeof *shared + line_count() * sizeof(line), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < processes; i++) {
        sem_init(&shared->turns[i], true, i == 0);
        shared->running |= UINT64_C(1) << i;
    }
}

void forget(void) {
    memset(shared->lines, 0, line_count() * sizeof(line));
    shared->missed_reads = 0;
}

/* Gives all the writes, those to the busiest line, and the reads that missed. */
void report(uint64_t counts[3]) {
    for (size_t i = 0; i < line_count(); i++) {
        counts[0] += shared->lines[i].writes;
        if (shared->lines[i].writes > counts[1]) counts[1] = shared->lines[i].writes;
    }
    counts[2] = shared->missed_reads;
}

static void wait_for_turn(void) {
    while (sem_wait(&shared->turns[self])) {}
}

static void pass_turn(void) {
    uint64_t later = shared->running >> self >> 1;
    int next = later ? self + 1 + __builtin_ctzll(later) : __builtin_ctzll(shared->running);
    sem_post(&shared->turns[next]);
}

void join(int number) {
    self = number;
    seed = (unsigned)number;
    wait_for_turn();
}

void leave(void) {
    shared->running &= ~(UINT64_C(1) << self);
    if (shared->running) pass_turn();
    self = -1;
}

static bool is_watched(const volatile void *at) { return self >= 0 && (uintptr_t)at - base < size; }

static void touch(const volatile void *at, size_t bytes, bool writes) {
    if (!is_watched(at) || !bytes) return;
    uint64_t own = UINT64_C(1) << self;
    size_t offset = (uintptr_t)at - base;
    for (size_t i = offset / LINE; i <= (offset + bytes - 1) / LINE; i++) {
        line *touched = &shared->lines[i];
        if (writes) {
            touched->writes += (touched->holders & ~own) != 0;
            touched->losers |= touched->holders;
            touched->holders = 0;
        } else if (touched->losers & own) {
            shared->missed_reads++;
        }
        touched->holders |= own;
        touched->losers &= ~own;
    }
}

static void change(const volatile void *at, size_t bytes) {
    if (!is_watched(at)) return;
    if (rand_r(&seed) % 2) {
        pass_turn();
        wait_for_turn();
    }
    touch(at, bytes, true);
}

void *__real_memcpy(void *to, const void *from, size_t bytes);
void *__wrap_memcpy(void *to, const void *from, size_t bytes) {
    touch(from, bytes, false);
    touch(to, bytes, true);
    return __real_memcpy(to, from, bytes);
}

void __tsan_init(void) {}
void __tsan_atomic_thread_fence(int order) {}
void __tsan_read_range(void *at, size_t bytes) { touch(at, bytes, false); }
void __tsan_write_range(void *at, size_t bytes) { touch(at, bytes, true); }

#define PLAIN(bytes)                                                                               \
    void __tsan_read##bytes(void *at) { touch(at, bytes, false); }                                 \
    void __tsan_write##bytes(void *at) { touch(at, bytes, true); }

#define FETCH(bits, name)                                                                          \
    uint##bits##_t __tsan_atomic##bits##_fetch_##name(uint##bits##_t *at, uint##bits##_t value) {  \
        change(at, bits / 8);                                                                      \
        return __atomic_fetch_##name(at, value, __ATOMIC_SEQ_CST);                                 \
    }

#define ATOMIC(bits)                                                                               \
    uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t *at) {                                \
        touch(at, bits / 8, false);                                                                \
        return __atomic_load_n(at, __ATOMIC_SEQ_CST);                                              \
    }                                                                                              \
    void __tsan_atomic##bits##_store(uint##bits##_t *at, uint##bits##_t value) {                   \
        touch(at, bits / 8, true);                                                                 \
        __atomic_store_n(at, value, __ATOMIC_SEQ_CST);                                             \
    }                                                                                              \
    uint##bits##_t __tsan_atomic##bits##_exchange(uint##bits##_t *at, uint##bits##_t value) {      \
        change(at, bits / 8);                                                                      \
        return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST);                                   \
    }                                                                                              \
    int __tsan_atomic##bits##_compare_exchange_strong(uint##bits##_t *at, uint##bits##_t *old,     \
                                                      uint##bits##_t value) {                      \
        change(at, bits / 8);                                                                      \
        return __atomic_compare_exchange_n(at, old, value, false, __ATOMIC_SEQ_CST,                \
                                           __ATOMIC_SEQ_CST);                                      \
    }                                                                                              \
    FETCH(bits, add) FETCH(bits, or) FETCH(bits, and)

PLAIN(1)
PLAIN(2)
PLAIN(4)
PLAIN(8)
PLAIN(16)
ATOMIC(32)
ATOMIC(64)
