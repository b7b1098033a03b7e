/* Whole records out of a live ring and into a new one, for checkpoints. */
#ifndef SR_RECORDS_H
#define SR_RECORDS_H

#include "protocol.h"

#define SR_LAST_ROW 5 /* a table's row after which its episode was ended */

/* What a checkpoint says of a record, beside its contents. */
#pragma pack(push, 1)
typedef struct {
    int64_t id;
    float mass;
    uint32_t back;
    uint8_t kind; /* SR_ROW, SR_LAST_ROW or SR_FRAME; restoring skips any other */
} sr_entry;
#pragma pack(pop)

/* A run of bytes that lies at `in_row` in the ring and at `in_record` in a packed record. To be
 * saved from one update, a unit must be one piece. */
typedef struct {
    size_t in_row, in_record, size;
} sr_piece;

typedef struct {
    const sr_piece *pieces;
    size_t piece_count, record_size;
    /* Where a packed record has its count of draws (4 bytes), and the bits of the groups that have
     * taken it (1 byte); or -1. */
    int64_t draws, seen;
    uint8_t groups; /* which of those bits to keep */
    size_t extent;  /* where it has its extent and sizes, if there is a heap */
} sr_packing;

bool sr_packing_fits(const sr_ring *ring, const sr_packing *packing);

/* Some records, and their values end to end. */
typedef struct {
    sr_entry *entries;
    char *records, *values;
    size_t count, value_bytes, room; /* `room` is for values */
} sr_chunk;

/* Appends the whole records at positions [start, stop), and returns the position that it got to. It
 * stops early at a record whose values do not fit, and sets `lacking` to their size. */
size_t sr_dump(const sr_ring *ring, const sr_packing *packing, size_t start, size_t stop,
               sr_chunk *chunk, size_t *lacking);

/* These two are for a ring that no other process can see yet. The first puts each record's values
 * at the first block of its extent, and is false if they do not add up. */
bool sr_restore(const sr_ring *ring, const sr_packing *packing, const sr_chunk *chunk);
/* Once every record is restored, this links the rows at those positions to their predecessors.
 * Returns how many rows are held there. Threads may share out the positions. */
int64_t sr_link_restored(const sr_ring *ring, size_t start, size_t stop);

#endif
