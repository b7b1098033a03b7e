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

/* Before a copy of these bytes. */
static inline void sr_expect(const sr_ring *ring, const void *start, size_t size) {
    if (ring->on_disk && size > SR_FEW_PAGES) sr_expect_pages(start, size);
}

/* For a pass through a region of `total` bytes, which is about to take `size` from `offset` on. */
void sr_read_ahead(const void *region, size_t total, size_t offset, size_t size);
void sr_expect_records(const sr_ring *ring, size_t position, size_t count);

#endif
