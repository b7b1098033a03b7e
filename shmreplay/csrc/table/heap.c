#include "heap.h"

#include "disk.h"
#include "removal.h"

#define MOST_SKIPS (1 << 24)   /* far more blocks than all writers together can keep busy */
#define AHEAD 16               /* blocks prefetched */
#define LONGEST_RUN 256        /* blocks */
#define ROWS_IN_A_RUN 16       /* at least, so that the unused end of a run wastes little */
#define ROWS_AFTER_A_DROP 4096 /* that take no run, since this writer is too slow to use one up */

static uint64_t heap_head(const sr_ring *ring) {
    return (uint64_t)sr_load(&ring->control->heap_head, relaxed);
}

static sr_block_range reserve(const sr_ring *ring, size_t count) { /* H1 */
    int64_t first = sr_add(&ring->control->heap_head, (int64_t)count) & (INT64_MAX >> 1);
    if (ring->on_disk)
        sr_read_ahead(ring->heap.bytes, ring->heap.blocks * SR_HEAP_BLOCK,
                      (size_t)first % ring->heap.blocks * SR_HEAP_BLOCK, count * SR_HEAP_BLOCK);
    SR_PAUSE("heap.reserved");
    return (sr_block_range){first, first + (int64_t)count};
}

static size_t length_of(sr_block_range range) { return (size_t)(range.end - range.next); }

static uint64_t blocks_since(const sr_ring *ring, int64_t id) {
    return (heap_head(ring) - (uint64_t)id) & (INT64_MAX >> 1);
}

static bool has_lossless_cursor(const sr_ring *ring) {
    return (uint8_t)sr_load(&ring->control->lossless, relaxed);
}

/* Others have gone so far round that blocks from `id` on hold newer values than ours. Where a
 * lossless cursor holds writers back, each of them is ahead by a reservation, so this says little.
 */
static bool is_stale(const sr_ring *ring, int64_t id) {
    return blocks_since(ring, id) > ring->heap.blocks && !has_lossless_cursor(ring);
}

static void count_eviction(const sr_claimer *claimer) {
    const sr_ring *ring = claimer->ring;
    if (!claimer->subtotals || claimer->floor != sr_floor(ring)) {
        sr_add(&ring->control->heap_evicted, 1);
        return;
    }
    _Atomic uint64_t *count = &claimer->subtotals->counts[SR_HEAP_EVICTED];
    sr_store(count, sr_load(count, relaxed) + 1, relaxed);
}

/* H2. SR_IN_FLUX: the block must be skipped. */
static sr_status evict(sr_claimer *claimer, uint64_t word) {
    const sr_ring *ring = claimer->ring;
    int64_t owner = (int64_t)(word >> 1) - 1;
    if (owner < 0) return SR_OK;
    size_t position = sr_position(ring, owner);
    _Atomic uint64_t *at = &sr_record_at(ring, position)->stamp;
    for (uint64_t stamp = atomic_load(at); sr_id(stamp) == owner && sr_state(stamp) != SR_VOID;) {
        SR_PAUSE("heap.evicting");
        if (sr_state(stamp) == SR_BUSY) {
            if (word & 1) return SR_IN_FLUX;
            if (sr_swap(at, &stamp, stamp | SR_SPOILED_BIT)) break;
            continue;
        }
        if (sr_is_unread(ring, stamp)) {
            sr_store(&claimer->slot->in_the_way, owner + 1, relaxed);
            return SR_BLOCKED;
        }
        sr_store(&claimer->slot->evicting, owner + 1, release);
        if (!sr_swap(at, &stamp, sr_stamp(owner, SR_VOID))) continue; /* D1 */
        SR_PAUSE("heap.voided");
        sr_unweigh(ring, claimer->log, position, sr_leaf(ring, owner, 0));
        if (sr_state(stamp) == SR_ROW && owner >= sr_floor(ring)) count_eviction(claimer);
        break;
    }
    return SR_OK;
}

/* H2 and H3. `let_go` is the last word whose owner is known to have let go, for good. */
static inline sr_status take_block(sr_claimer *claimer, _Atomic uint64_t *at, uint64_t *let_go) {
    uint64_t word = sr_load(at, acquire);
    do {
        sr_status status = word == *let_go ? SR_OK : evict(claimer, word);
        if (status != SR_OK) return status;
        *let_go = word;
        SR_PAUSE("heap.taking");
    } while (!sr_swap(at, &word, sr_owner_word(claimer->id, true)));
    return SR_OK;
}

/* H2 ahead of the claim, so that a writer that must wait for a cursor holds no record meanwhile. */
static sr_status clear_the_way(sr_claimer *claimer, sr_block_range range) {
    const sr_heap *heap = &claimer->ring->heap;
    uint64_t last = 0;
    size_t block = (size_t)range.next % heap->blocks;
    for (int64_t id = range.next; id < range.end;
         id++, block = block + 1 < heap->blocks ? block + 1 : 0) {
        uint64_t word = sr_load(&heap->owners[block], acquire);
        if (word != last && evict(claimer, last = word) == SR_BLOCKED) return SR_BLOCKED;
    }
    return SR_OK;
}

/* The block, its owner's stamp, and the owner words that come after its own. */
static SR_INLINE void prefetch_block(const sr_ring *ring, sr_block_range run, int64_t id) {
    if (id >= run.end) return;
    const sr_heap *heap = &ring->heap;
    size_t block = (size_t)id % heap->blocks;
    sr_prefetch_to_write(heap->bytes + block * SR_HEAP_BLOCK, SR_HEAP_BLOCK);
    if (id + AHEAD < run.end && block + AHEAD < heap->blocks)
        sr_prefetch_line_to_write((const void *)&heap->owners[block + AHEAD]);
    int64_t owner = (int64_t)(sr_load(&heap->owners[block], relaxed) >> 1) - 1;
    sr_prefetch_line(sr_record_of(ring, owner));
}

/* The runs of all writers together are a small part of the heap, so each is used up while young. */
static size_t length_of_a_run(const sr_ring *ring) {
    size_t shares = 16 * (size_t)sr_load(&ring->control->slots_used, relaxed);
    size_t length = ring->heap.blocks / (shares > 256 ? shares : 256);
    return length < LONGEST_RUN ? length : LONGEST_RUN;
}

/* It evicts the rows in the unused blocks, which would otherwise outlast newer ones by a lap. */
static void drop_run(sr_claimer *claimer, sr_block_range *run) {
    const sr_ring *ring = claimer->ring;
    bool others_are_near = blocks_since(ring, run->next) > ring->heap.blocks / 4 * 3;
    if (!others_are_near && !has_lossless_cursor(ring)) clear_the_way(claimer, *run);
    run->next = run->end;
}

/* Blocks for a row. A writer that collides with others takes them from a run, as it does ids: see
 * claim.c. Not on the heap's first lap, when the unused end of a run would cost room. */
static sr_block_range blocks_for_row(sr_claimer *claimer, sr_heap_writer *writer, size_t count) {
    const sr_ring *ring = claimer->ring;
    sr_block_range *run = &writer->run;
    if (!claimer->crowded && !length_of(*run)) return reserve(ring, count);
    if (length_of(*run) &&
        (has_lossless_cursor(ring) || blocks_since(ring, run->next) > ring->heap.blocks / 4)) {
        drop_run(claimer, run);
        writer->rows_without_runs = ROWS_AFTER_A_DROP;
    }
    if (writer->rows_without_runs) {
        writer->rows_without_runs--;
        return reserve(ring, count);
    }
    if (count > length_of(*run)) {
        size_t length = length_of_a_run(ring);
        if (!claimer->crowded || count * ROWS_IN_A_RUN > length ||
            heap_head(ring) < ring->heap.blocks || has_lossless_cursor(ring))
            return reserve(ring, count);
        drop_run(claimer, run);
        *run = reserve(ring, length);
        for (int64_t id = run->next; id < run->next + AHEAD; id++) prefetch_block(ring, *run, id);
    }
    for (size_t i = 0; i < count; i++) prefetch_block(ring, *run, run->next++ + AHEAD);
    return (sr_block_range){run->next - (int64_t)count, run->next};
}

/* What is left to copy of a record's values. */
typedef struct {
    const sr_value *const *value;
    size_t done, left; /* of that value, and of all */
} source;

static void copy_from(source *from, char *to, size_t room) {
    for (room = room < from->left ? room : from->left; room;) {
        const sr_value *value = *from->value;
        size_t size = value ? value->size - from->done : 0;
        if (!size) {
            from->value++, from->done = 0;
            continue;
        }
        if (size > room) size = room;
        memcpy(to, value->data + from->done, size);
        to += size, room -= size, from->done += size, from->left -= size;
    }
}

static sr_status fill(sr_claimer *claimer, sr_heap_writer *writer, size_t total) {
    const sr_ring *ring = claimer->ring;
    const sr_heap *heap = &ring->heap;
    source from = {writer->values, 0, total};
    sr_block_range *own = &writer->reserved;
    int64_t first = own->next, at = first;
    uint64_t let_go = 0;
    for (int skips = 0; from.left;) {
        if (at == own->end) {
            *own = reserve(ring, sr_blocks_for(from.left));
            at = own->next;
        }
        if (from.left == total) first = at;
        size_t start = (size_t)at % heap->blocks, count = 0, most = (size_t)(own->end - at);
        if (most > heap->chunk) most = heap->chunk;
        if (most > heap->blocks - start) most = heap->blocks - start;
        if ((size_t)(at - first) + most > heap->blocks || is_stale(ring, first) ||
            sr_load(&claimer->row->stamp, relaxed) & SR_SPOILED_BIT) {
            own->next = own->end;
            return SR_SPOILED;
        }

        sr_status status = SR_OK;
        while (count < most &&
               (status = take_block(claimer, &heap->owners[start + count], &let_go)) == SR_OK)
            count++;
        atomic_thread_fence(memory_order_release); /* H4 */
        SR_PAUSE("heap.copying");
        copy_from(&from, heap->bytes + start * SR_HEAP_BLOCK, count * SR_HEAP_BLOCK);
        for (size_t i = 0; i < count; i++)
            sr_store(&heap->owners[start + i], sr_owner_word(claimer->id, false), release);
        SR_PAUSE("heap.copied");
        if (status == SR_BLOCKED) return status;
        at += (int64_t)count + (status == SR_IN_FLUX);
        if (status == SR_IN_FLUX && ++skips == MOST_SKIPS) return SR_CORRUPT;
    }
    own->next = own->end;
    memcpy((char *)claimer->row + heap->extent, &(sr_blocks){first, (uint32_t)(at - first)},
           sizeof(sr_blocks));
    return SR_OK;
}

SR_NOT_INLINED sr_status sr_claim_with_values(sr_claimer *claimer, sr_heap_writer *writer,
                                              unsigned state) {
    const sr_ring *ring = claimer->ring;
    size_t total = 0;
    for (size_t v = 0; v < ring->heap.values; v++)
        total += writer->values[v] ? writer->values[v]->size : 0;
    size_t count = sr_blocks_for(writer->bytes = total);
    /* A writer that has waited for a cursor still has its blocks. */
    if (length_of(writer->reserved) != count || is_stale(ring, writer->reserved.next))
        writer->reserved = blocks_for_row(claimer, writer, count);
    sr_store(&claimer->slot->in_the_way, 0, relaxed);
    sr_status status = has_lossless_cursor(ring) ? clear_the_way(claimer, writer->reserved) : SR_OK;
    if (status != SR_OK || (status = sr_claim(claimer, state)) != SR_OK) return status;
    char *sizes = (char *)claimer->row + ring->heap.extent + SR_EXTENT_BYTES;
    for (size_t v = 0; v < ring->heap.values; v++)
        memcpy(sizes + 4 * v, &(uint32_t){writer->values[v] ? writer->values[v]->size : 0}, 4);
    if ((status = fill(claimer, writer, total)) != SR_OK) sr_abandon(claimer);
    return status;
}

bool sr_blocks_in_danger(const sr_ring *ring, const sr_record *row) {
    sr_blocks blocks = sr_blocks_of(ring, row);
    return blocks.span &&
           heap_head(ring) - (uint64_t)blocks.first > ring->heap.blocks / 2 + ring->heap.blocks / 8;
}
