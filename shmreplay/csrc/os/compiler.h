/* All that the core needs beyond standard C11, for GCC and Clang and for Windows.
 *
 * On Windows every compiler takes the branch that MSVC needs, so that a build with mingw-w64 tests
 * it. tree.h and bytes.h have vector code too, with plain loops in its place there. */
#ifndef SR_COMPILER_H
#define SR_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _MSC_VER
#define SR_INLINE __forceinline
#define SR_NOT_INLINED __declspec(noinline)
#define SR_COLD __declspec(noinline)
#define SR_INLINES_ITS_CALLS
#define SR_RARELY(condition) (condition)
#else
#define SR_INLINE inline __attribute__((always_inline))
#define SR_NOT_INLINED __attribute__((noinline))
#define SR_COLD __attribute__((noinline, cold))
#define SR_INLINES_ITS_CALLS __attribute__((flatten))
#define SR_RARELY(condition) __builtin_expect(!!(condition), 0)
#endif

/* Compiles a function for processors with AVX2 too. The loader chooses, where it is able to. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(SR_PORTABLE)
#define SR_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define SR_VECTORIZED
#endif

/* Whatever only prefetches must be inlined: GCC takes such a function for one with no effect, and
 * drops it. */
static SR_INLINE void sr_prefetch_line(const void *at);
/* This takes a line out of other cores' caches too. A compare-and-swap would otherwise wait for
 * that, and unlike loads, several of those cannot wait side by side. */
static SR_INLINE void sr_prefetch_line_to_write(const void *at);
/* The upper 64 bits of the product. */
static SR_INLINE uint64_t sr_high_product(uint64_t one, uint64_t other);
/* The place of the lowest bit that is set. There must be one. */
static SR_INLINE int sr_lowest_bit(uint64_t bits);

#ifdef _WIN32
#include <intrin.h>

static SR_INLINE void sr_prefetch_line(const void *at) { _mm_prefetch(at, _MM_HINT_T0); }

static SR_INLINE void sr_prefetch_line_to_write(const void *at) { _m_prefetchw((void *)at); }

static SR_INLINE uint64_t sr_high_product(uint64_t one, uint64_t other) {
    unsigned long long high;
    _umul128(one, other, &high);
    return high;
}

static SR_INLINE int sr_lowest_bit(uint64_t bits) {
    unsigned long place;
    _BitScanForward64(&place, bits);
    return (int)place;
}
#else
#define SR_HAS_VECTORS

static SR_INLINE void sr_prefetch_line(const void *at) { __builtin_prefetch(at); }

static SR_INLINE void sr_prefetch_line_to_write(const void *at) {
#ifdef __x86_64__ /* where compilers leave the instruction out unless they are told the model */
    __asm__("prefetchw %a0" : : "p"(at));
#else
    __builtin_prefetch(at, 1);
#endif
}

static SR_INLINE uint64_t sr_high_product(uint64_t one, uint64_t other) {
    return (uint64_t)(__extension__((unsigned __int128)one * other) >> 64);
}

static SR_INLINE int sr_lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
#endif

/* False if the product does not fit. */
static inline bool sr_multiply(size_t one, size_t other, size_t *product) {
    *product = one * other;
    return !sr_high_product(one, other);
}

#endif
