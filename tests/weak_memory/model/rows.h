/* A small ring for scenarios, and rows whose bytes say which add or update they came from. */
#ifndef ROWS_H
#define ROWS_H

#include "table/cover.h"
#include "table/cursor.h"
#include "table/limiter.h"
#include "table/write.h"

/* Every word of a field holds one token: a number that is given to one add or update alone. */
#define FIELD_WORDS 2
#define MOST_VALUE_WORDS 18 /* enough to reach into a second block of the heap */

typedef struct {
    int64_t capacity;
    int64_t first_id; /* the head and the floor start here */
    bool prioritized, has_census, has_unit, has_groups, has_removers;
    bool has_ack_group, has_logs;
    bool crowded;       /* its writers have collided, so they use their subtotals */
    bool keeps_highest; /* eviction="lowest", by the row's token */
    size_t heap_blocks; /* with these, a row has a value in the heap in place of a unit */
    uint32_t max_draws;
    int64_t min_size; /* with this, it has a limiter */
} ring_options;

extern sr_ring ring;

/* It has a writer for each thread, with the slot of that number. */
void open_ring(ring_options options);

/* A whole call that adds rows to the writer's stream. Returns the last one's id, or -1 if that row
 * was not added. */
int64_t add_rows(int writer, size_t rows);
static inline int64_t add_row(int writer) { return add_rows(writer, 1); }
/* Replaces the row's unit. */
bool update_row(int64_t id, uint64_t holder);

/* Whether this call has removed the row. */
bool remove_row(size_t seat, int64_t id);
/* The token of the row that the position holds, or 0. For `check`. */
uint64_t token_at(size_t position);

/* Each of these returns the id of the row that it has read, or -1. */
int64_t read_row(int64_t id);
int64_t read_and_mark(int64_t id, sr_marking marking);
int64_t take_for_group(int64_t id, unsigned seat);
int64_t draw_row(void);

/* The id in the position's stamp, by a load that orders nothing. It may be -1. */
int64_t id_at(size_t position);

/* For `check`: each row that was read had its own bytes, and its unit was from one update. */
void check_reads(void);
/* For `check`: in each tree, each sum is that of its children, once the logs are summed. */
void check_sums(void);

#endif
