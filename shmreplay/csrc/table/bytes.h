/* Copying and prefetching, tuned for the short fields of small rows. */
#ifndef SR_BYTES_H
#define SR_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "../os/compiler.h"

#define SR_COPY_PARTS(head, tail)                                                                  \
    (memcpy(to, from, head), memcpy(to + size - (tail), from + size - (tail), tail))
#define SR_COPY_ENDS(width) SR_COPY_PARTS(width, width)

/* Two overlapping fixed-size moves cost less than a call. */
static SR_INLINE void sr_copy(char *to, const char *from, size_t size) {
    if (size < 16) {
        if (size >= 8) SR_COPY_ENDS(8);
        else if (size >= 4) SR_COPY_ENDS(4);
        else if (size >= 2) SR_COPY_ENDS(2);
        else if (size) *to = *from;
    } else if (size <= 32) SR_COPY_ENDS(16);
    else if (size <= 48) SR_COPY_PARTS(32, 16);
    else if (size <= 64) SR_COPY_ENDS(32);
    else if (size <= 80) SR_COPY_PARTS(64, 16);
    else if (size <= 128) SR_COPY_ENDS(64);
    else memcpy(to, from, size);
}

#ifdef SR_HAS_VECTORS
typedef uint64_t sr_words __attribute__((vector_size(16)));

static SR_INLINE sr_words sr_words_at(const char *bytes) {
    sr_words words;
    memcpy(&words, bytes, sizeof words);
    return words;
}

static SR_INLINE bool sr_same(const char *one, const char *other, size_t size) {
    if (size == 8) return !memcmp(one, other, 8);
    if (size < 16 || size > 128) return !memcmp(one, other, size);
    sr_words differences = sr_words_at(one + size - 16) ^ sr_words_at(other + size - 16);
    for (size_t at = 0; at + 16 < size; at += 16)
        differences |= sr_words_at(one + at) ^ sr_words_at(other + at);
    return !(differences[0] | differences[1]);
}
#else
static SR_INLINE bool sr_same(const char *one, const char *other, size_t size) {
    return !memcmp(one, other, size);
}
#endif

/* The first few lines of a row; the hardware follows a longer copy by itself. */
static SR_INLINE void sr_prefetch(const void *row, size_t size) {
    const char *start = row;
    if (size > 384) size = 384;
    for (size_t at = 0; at < size; at += 64) sr_prefetch_line(start + at);
    if (size % 64) sr_prefetch_line(start + size - 1);
}

static SR_INLINE void sr_prefetch_to_write(const void *row, size_t size) {
    const char *start = row;
    if (size > 384) size = 384;
    for (size_t at = 0; at < size; at += 64) sr_prefetch_line_to_write(start + at);
    if (size % 64) sr_prefetch_line_to_write(start + size - 1);
}

#endif
