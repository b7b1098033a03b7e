/* Stacked fields, stored a frame to a record.
 *
 * A row has two stacks of k frames: that of its early fields, and that of its late ones. Its record
 * holds the newest of those frames, and the distances in ids to the records that hold each of the
 * 2k. A row can be read for as long as all of its frames are held. */
#ifndef SR_STACKS_H
#define SR_STACKS_H

#include "values.h"

static inline int64_t sr_frame_id(const sr_ring *ring, const sr_record *row, int64_t id,
                                  size_t frame) {
    uint32_t distance;
    memcpy(&distance, (const char *)row + ring->distances + 4 * frame, sizeof distance);
    return id - distance;
}

static inline void sr_set_frame_id(const sr_ring *ring, sr_record *row, int64_t id, size_t frame,
                                   int64_t frame_id) {
    uint32_t distance = sr_distance(id, frame_id);
    memcpy((char *)row + ring->distances + 4 * frame, &distance, sizeof distance);
}

/* The caller checks the row's own stamp before and after these two. A field in the heap is read
 * into the arena, and `out` gets an sr_value for each frame. */
bool sr_frames_held(const sr_ring *ring, const sr_record *row, int64_t id);
bool sr_read_stack(const sr_ring *ring, const sr_field *field, const sr_record *row, int64_t id,
                   sr_arena *arena, char *out);

/* These rearrange a stack so that each frame is contiguous, and back. */
void sr_join_stack(const sr_field *field, size_t stack, const char *const *frames, char *out);
void sr_split_stack(const sr_field *field, size_t stack, const char *from, char *to);

#endif
