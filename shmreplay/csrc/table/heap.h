/* The heap: a second ring, of small blocks, for values of varying size.
 *
 * A record's values lie end to end in blocks that it names by an extent: the first one's id, and
 * how many ids they span. Each block has an owner word: (the record's id + 1) << 1 | busy.
 *
 * Writing a record's values, between its W3 and W5
 *   H1 reserve block ids from the heap's head; then for a few blocks at a time:
 *   H2 make the block's owner let go:
 *        a ROW or FRAME  swap its stamp to VOID, as in removal.h
 *        BUSY, with this block done  swap SR_SPOILED_BIT into its stamp
 *        BUSY, with this block busy  leave it, and skip the block
 *   H3 swap the owner word to oneself, busy
 *   H4 fence (release); copy; store the word as done (release)
 * W5 is then a compare-and-swap, which fails if the record is spoiled. The writer starts again.
 *
 * So a block's bytes change only after its owner's stamp has, and R4 on the record vouches for all
 * its values. A stopped writer keeps only the blocks that are busy, and they are free once its
 * record is no longer BUSY: a dead writer's blocks need no recovery of their own. */
#ifndef SR_HEAP_H
#define SR_HEAP_H

#include "claim.h"

#pragma pack(push, 1)
typedef struct {
    int64_t first;
    uint32_t span;
} sr_blocks;
#pragma pack(pop)

typedef struct {
    int64_t next, end; /* ids of blocks */
} sr_block_range;

/* A writer's private state. */
typedef struct {
    const sr_value **values; /* of the next record, by their place in it; NULL for none */
    size_t bytes;            /* of the last record that it tried */
    sr_block_range reserved; /* for that record, unless it has used them */
    sr_block_range run;      /* for later records */
    unsigned rows_without_runs;
} sr_heap_writer;

static inline sr_blocks sr_blocks_of(const sr_ring *ring, const sr_record *row) {
    sr_blocks extent;
    memcpy(&extent, (const char *)row + ring->heap.extent, sizeof extent);
    return extent;
}

static inline uint32_t sr_value_size(const sr_ring *ring, const sr_record *row, size_t place) {
    uint32_t size;
    memcpy(&size, (const char *)row + ring->heap.extent + SR_EXTENT_BYTES + 4 * place, sizeof size);
    return size;
}

/* The bytes of the record's values before that place. */
static inline size_t sr_bytes_before(const sr_ring *ring, const sr_record *row, size_t place) {
    size_t total = 0;
    while (place--) total += sr_value_size(ring, row, place);
    return total;
}

static inline size_t sr_place_in_heap(const sr_ring *ring, const sr_field *field) {
    return (field->offset - ring->heap.extent - SR_EXTENT_BYTES) / 4;
}

static inline size_t sr_blocks_for(size_t bytes) {
    return (bytes + SR_HEAP_BLOCK - 1) / SR_HEAP_BLOCK;
}

static inline uint64_t sr_owner_word(int64_t id, bool busy) {
    return ((uint64_t)id + 1) << 1 | busy;
}

/* sr_claim, and then H1 to H4. Unless it returns SR_OK, no record is claimed. */
sr_status sr_claim_with_values(sr_claimer *claimer, sr_heap_writer *writer, unsigned state);

/* Whether the record's blocks are among the next that writers will take. */
bool sr_blocks_in_danger(const sr_ring *ring, const sr_record *row);

#endif
