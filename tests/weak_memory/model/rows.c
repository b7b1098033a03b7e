#include "rows.h"

#include "table/draw.h"
#include "table/groups.h"
#include "table/removers.h"

#define MOST_TOKENS 256
#define MOST_READS 64
#define FIELD_BYTES (FIELD_WORDS * sizeof(uint64_t))

/* Offsets in a record. */
enum { PLAIN = 24, UNIT_WORD = 40, UNIT = 48, DRAWS = 80, EXTENT = 88, STRIDE = 104 };

sr_ring ring;

static sr_writer writers[MODEL_THREADS];
static sr_field fields[2];
static sr_unit unit = {UNIT_WORD, UNIT, FIELD_BYTES, 1, 2};
static int64_t streams[MODEL_THREADS];
static const sr_value *chosen_values[MODEL_THREADS];

/* A row outside the ring, as the columns of a batch of one. */
typedef struct {
    int64_t id;
    uint64_t plain[FIELD_WORDS], extra[MOST_VALUE_WORDS]; /* the second: its unit or its value */
    sr_value value;
    char *columns[2];
    sr_arena arenas[2];
    sr_reading reading;
} loose_row;

static int64_t token_ids[MOST_TOKENS]; /* the row that each token was for. Token 0 is for none */
static size_t token_count;
static loose_row reads[MOST_READS];
static size_t read_count;

static void describe_fields(ring_options options) {
    ring.fields = fields;
    ring.field_count = 1;
    fields[0] = (sr_field){.offset = PLAIN, .size = FIELD_BYTES};
    if (options.keeps_highest) {
        ring.eviction = &sr_lowest;
        ring.rank = (sr_rank_field){.is_used = true, .field = ring.field_count};
        fields[ring.field_count++] = (sr_field){.offset = UNIT, .size = sizeof(uint64_t)};
    } else if (options.has_unit) {
        fields[ring.field_count++] = (sr_field){.offset = UNIT, .size = FIELD_BYTES};
        ring.units = &unit;
        ring.unit_count = 1;
    } else if (options.heap_blocks) {
        fields[ring.field_count++] = (sr_field){
            .offset = EXTENT + SR_EXTENT_BYTES, .size = sizeof(sr_value), .in_heap = true};
        ring.heap = (sr_heap){.blocks = options.heap_blocks, .extent = EXTENT, .values = 1};
    }
}

static void map_ring(ring_options options) {
    sr_regions regions = {0};
    expect(sr_pack_regions(&ring, &regions), "the ring cannot be laid out");
    if (ring.heap.blocks) {
        regions.owners = regions.records;
        regions.heap = regions.owners + SR_APART;
        regions.records = regions.heap + ring.heap.blocks * SR_HEAP_BLOCK;
    }
    if (options.has_groups) {
        regions.groups = regions.records;
        regions.undelivered = regions.groups + (1 + SR_LOSSLESS_SEATS) * sizeof(sr_group);
        regions.records = regions.undelivered + SR_APART;
    }
    if (options.has_ack_group) {
        ring.ack_group_count = 1;
        regions.acks = regions.records;
        regions.records += sr_ack_group_bytes(&ring);
    }
    if (options.has_removers) {
        regions.removers = regions.records;
        regions.records += (SR_UPDATER_SEATS * sizeof(sr_remover) / SR_APART + 1) * SR_APART;
    }
    regions.subtotals = regions.records;
    regions.records += MODEL_THREADS * sizeof(sr_subtotals);
    if (options.has_logs) {
        regions.logs = regions.records;
        regions.records +=
            ((MODEL_THREADS + SR_READER_SLOTS) * sizeof(sr_change_log) / SR_APART + 1) * SR_APART;
    }
    expect(sr_map(&ring, regions, segment, MODEL_BYTES), "the ring does not fit");
}

void open_ring(ring_options options) {
    ring = (sr_ring){.capacity = options.capacity,
                     .stride = STRIDE,
                     .slot_count = MODEL_THREADS,
                     .distances = PLAIN,
                     .draws = DRAWS,
                     .max_draws = options.max_draws,
                     .prioritized = options.prioritized,
                     .has_census = options.has_census || options.heap_blocks || options.max_draws,
                     .writable = true,
                     .format_3 = true,
                     .alpha = 1,
                     .min_size = options.min_size,
                     .ratio = options.min_size ? 1 : 0,
                     .tolerance = 100};
    describe_fields(options);
    map_ring(options);
    ring.control->head = ring.control->floor = options.first_id;
    for (int w = 0; w < MODEL_THREADS; w++) {
        writers[w] = (sr_writer){.heap.values = &chosen_values[w]};
        sr_claimer_open(&writers[w].claimer, &ring, w);
        if (options.crowded) writers[w].claimer.crowded = 1000;
        streams[w] = SR_STREAM_START;
    }
    token_ids[0] = -1;
    token_count = 1;
    read_count = 0;
}

static void point_columns(loose_row *row) {
    row->columns[0] = (char *)row->plain;
    row->columns[1] = ring.heap.blocks ? (char *)&row->value : (char *)row->extra;
}

static uint64_t fill_with_new_token(loose_row *row, int64_t id) {
    uint64_t token = token_count++;
    token_ids[token] = id;
    for (size_t i = 0; i < FIELD_WORDS; i++) row->plain[i] = token;
    for (size_t i = 0; i < MOST_VALUE_WORDS; i++) row->extra[i] = token;
    size_t value_words = choose(3) ? FIELD_WORDS : MOST_VALUE_WORDS;
    row->value = (sr_value){.data = (char *)row->extra, .size = value_words * sizeof(uint64_t)};
    point_columns(row);
    return token;
}

static int64_t write_row(int index) {
    sr_writer *writer = &writers[index];
    loose_row row;
    uint64_t token = fill_with_new_token(&row, SR_NOWHERE);
    writer->columns = row.columns;
    sr_status status = sr_write_row(writer, 0, &streams[index], 1);
    expect(status != SR_CORRUPT, "a writer took a sound ring for damaged");
    if (status != SR_OK) return -1;
    token_ids[token] = writer->claimer.id;
    return writer->claimer.id;
}

int64_t add_rows(int index, size_t rows) {
    sr_writer *writer = &writers[index];
    int64_t last = -1, added = 0;
    sr_begin(&writer->claimer);
    for (size_t left = rows; left; left--) {
        writer->claimer.wanted = 1 + choose(left); /* a long call takes several runs of ids */
        last = write_row(index);
        added += last >= 0;
    }
    sr_account(writer, added, 1);
    sr_end_call(&writer->claimer);
    return last;
}

bool update_row(int64_t id, uint64_t holder) {
    loose_row row;
    uint8_t in_the_way[SR_UPDATER_SEATS];
    fill_with_new_token(&row, id);
    return sr_update(&ring, holder, id, row.columns, 0, in_the_way);
}

bool remove_row(size_t seat, int64_t id) {
    uint8_t removed;
    sr_remove_rows(&ring, seat, &id, &removed, 1);
    return removed;
}

uint64_t token_at(size_t position) {
    const sr_record *row = sr_record_at(&ring, position);
    uint64_t token = 0;
    if (sr_is_row(&ring, row, id_at(position))) memcpy(&token, (const char *)row + PLAIN, 8);
    return token;
}

static loose_row *begin_read(void) {
    expect(read_count < MOST_READS, "the scenario reads too many rows");
    loose_row *row = &reads[read_count++];
    *row = (loose_row){.id = -1};
    point_columns(row);
    row->arenas[1] = (sr_arena){.data = (char *)row->extra, .size = sizeof row->extra};
    row->reading = (sr_reading){.gather = sr_gather_rows,
                                .columns = row->columns,
                                .arenas = ring.heap.blocks ? row->arenas : NULL,
                                .length = 1};
    sr_measure(&ring, &row->reading);
    return row;
}

int64_t read_row(int64_t id) {
    if (id < 0) return -1;
    loose_row *row = begin_read();
    uint8_t held;
    sr_read_ids(&ring, &row->reading, &id, &held, 1);
    return row->id = held ? id : -1;
}

int64_t read_and_mark(int64_t id, sr_marking marking) {
    if (id < 0) return -1;
    loose_row *row = begin_read();
    sr_request request = {.reading = &row->reading, .rows = 1, .ids = &row->id};
    size_t filled = 0;
    sr_read_next(&ring, &request, marking, &id, 1, &filled, 1);
    return row->id;
}

int64_t take_for_group(int64_t id, unsigned seat) {
    if (id < 0) return -1;
    loose_row *row = begin_read();
    sr_request request = {.reading = &row->reading, .rows = 1, .ids = &row->id};
    size_t filled = 0;
    sr_take_for_group(&ring, &request, seat, &id, 1, &filled, 1);
    return row->id;
}

int64_t draw_row(void) {
    loose_row *row = begin_read();
    int64_t id;
    sr_request request = {.reading = &row->reading, .rows = 1, .ids = &id};
    if (sr_fill(&ring, &request, 0, 1, choose(1000)) == SR_OK) row->id = id;
    return row->id;
}

int64_t id_at(size_t position) {
    return sr_id(sr_load(&sr_record_at(&ring, position)->stamp, relaxed));
}

static void check_tokens(const uint64_t *tokens, size_t count, int64_t id, const char *if_older,
                         const char *if_newer) {
    for (size_t i = 0; i < count; i++) {
        expect(token_ids[tokens[i]] >= id, if_older);
        expect(token_ids[tokens[i]] <= id, if_newer);
    }
}

void check_reads(void) {
    for (const loose_row *row = reads; row < reads + read_count; row++) {
        expect(!row->arenas[1].failure, "a reader took a sound heap for damaged");
        if (row->id < 0) continue;
        check_tokens(row->plain, FIELD_WORDS, row->id, "a row has bytes from before it",
                     "a row has bytes from after it");
        if (ring.unit_count) {
            check_tokens(row->extra, FIELD_WORDS, row->id, "a unit has an earlier row's bytes",
                         "a unit has a later row's bytes");
            expect(row->extra[0] == row->extra[1], "a unit is torn");
        }
        for (size_t i = 0; i < row->value.size / sizeof(uint64_t); i++)
            expect(row->extra[i] == row->plain[0], "a value has another row's bytes");
    }
}

void check_sums(void) {
    sr_sum_logs(&ring);
    for (const sr_tree *tree = ring.trees; tree < ring.trees + ring.tree_count; tree++)
        for (size_t level = 1; level < ring.level_count; level++)
            for (size_t node = 0; node < ring.level_size[level - 1] / SR_FANOUT; node++) {
                float sum = 0;
                for (size_t child = 0; child < SR_FANOUT; child++)
                    sum += sr_mass_in(tree->levels[level - 1][node * SR_FANOUT + child]);
                expect(sum == sr_mass_in(tree->levels[level][node]),
                       level == 1 ? "a sum has lost a leaf's change"
                                  : "a sum has lost a lower sum's change");
            }
}
