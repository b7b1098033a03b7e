/* Copying and prefetching, tuned for the short fields of small rows. */
#ifndef SR_BYTES_H
#define SR_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define SR_INLINE inline __attribute__((always_inline))
#define SR_COPY_ENDS(width)                                                                        \
    (memcpy(to, from, width), memcpy(to + size - (width), from + size - (width), width))

/* Two overlapping fixed-size moves cost less than a call. */
static SR_INLINE void sr_copy(char *to, const char *from, size_t size) {
    if (size < 16) {
        if (size >= 8) SR_COPY_ENDS(8);
        else if (size >= 4) SR_COPY_ENDS(4);
        else if (size >= 2) SR_COPY_ENDS(2);
        else if (size) *to = *from;
    } else if (size <= 32) SR_COPY_ENDS(16);
    else if (size <= 64) SR_COPY_ENDS(32);
    else if (size <= 128) SR_COPY_ENDS(64);
    else memcpy(to, from, size);
}

static SR_INLINE uint64_t sr_word_at(const char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static SR_INLINE bool sr_same(const char *one, const char *other, size_t size) {
    if (size < 8 || size > 128) return !memcmp(one, other, size);
    uint64_t differences = sr_word_at(one + size - 8) ^ sr_word_at(other + size - 8);
    for (size_t at = 0; at + 8 < size; at += 8)
        differences |= sr_word_at(one + at) ^ sr_word_at(other + at);
    return !differences;
}

/* The first few lines of a row; the hardware follows a longer copy by itself. Whatever only
 * prefetches must be inlined: GCC takes such a function for one with no effect, and drops it. */
static SR_INLINE void sr_prefetch(const void *row, size_t size) {
    const char *start = row;
    if (size > 384) size = 384;
    for (size_t at = 0; at < size; at += 64) __builtin_prefetch(start + at);
    if (size % 64) __builtin_prefetch(start + size - 1);
}

#endif
