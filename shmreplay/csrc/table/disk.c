#include "disk.h"

#define READ_AHEAD (1 << 20)

/* These stay out of the loop of an add, which they would slow for every ring. */
SR_COLD void sr_read_ahead(const void *region, size_t total, size_t offset, size_t size) {
    if (offset % READ_AHEAD + size < READ_AHEAD) return;
    size_t wanted = size + 2 * READ_AHEAD, left = total - offset;
    sr_expect_pages((const char *)region + offset, wanted < left ? wanted : left);
}

SR_COLD void sr_expect_records(const sr_ring *ring, size_t position, size_t count) {
    sr_read_ahead(sr_record_at(ring, 0), (size_t)ring->capacity * ring->stride,
                  position * ring->stride, count * ring->stride);
}
