/* A ring in a file on a disk, which may be larger than memory.
 *
 * The system would read far around each page that a draw touches, and so fetch the neighbouring
 * rows and the fields that nobody asked for. So such a ring is read a page at a time, and whoever
 * needs more than that says so first. */
#ifndef SR_DISK_H
#define SR_DISK_H

#include "../os/system.h"
#include "protocol.h"

#define SR_FEW_PAGES 8192 /* bytes that are not worth a system call */
#define SR_READ_AHEAD (1 << 20)

/* Before a copy of these bytes. */
static inline void sr_expect(const sr_ring *ring, const void *start, size_t size) {
    if (ring->on_disk && size > SR_FEW_PAGES) sr_expect_pages(start, size);
}

/* For a pass through a region of `total` bytes, which is about to take `size` from `offset` on. */
static inline void sr_read_ahead(const void *region, size_t total, size_t offset, size_t size) {
    if (offset % SR_READ_AHEAD + size < SR_READ_AHEAD) return;
    size_t wanted = size + 2 * SR_READ_AHEAD, left = total - offset;
    sr_expect_pages((const char *)region + offset, wanted < left ? wanted : left);
}

static inline void sr_expect_records(const sr_ring *ring, size_t position, size_t count) {
    sr_read_ahead(sr_record_at(ring, 0), (size_t)ring->capacity * ring->stride,
                  position * ring->stride, count * ring->stride);
}

#endif
