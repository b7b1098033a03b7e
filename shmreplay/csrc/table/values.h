/* Reading values out of the heap. The caller checks the record's stamp before and after. */
#ifndef SR_VALUES_H
#define SR_VALUES_H

#include "heap.h"

/* Room for one field's values in a batch, which the threads filling it share. Values that do not
 * fit get memory of their own. */
typedef struct {
    char *data;
    size_t size;
    _Atomic size_t used;
    _Atomic int failure; /* SR_NO_MEMORY, or SR_CORRUPT for a record that makes no sense */
} sr_arena;

void sr_read_value(const sr_ring *ring, const sr_field *field, const sr_record *row, int64_t id,
                   sr_arena *arena, sr_value *value);
void sr_empty_value(sr_value *value);
bool sr_value_equals(const sr_ring *ring, const sr_field *field, const sr_record *row, int64_t id,
                     const sr_value *value);
/* Copies all of a record's values, which are `total` bytes. False if its blocks are not there. */
bool sr_copy_values(const sr_ring *ring, const sr_record *row, int64_t id, size_t total, char *to);
/* The bytes of the values of all records that are held. */
size_t sr_heap_in_use(const sr_ring *ring);

#endif
