/* A client makes calls, gives some up and posts some again, while two servers answer. */
#include "channel/mailbox.h"

#define MOST_ROWS 2
#define CALLS 3

static size_t row_bytes = sizeof(uint64_t);
static sr_channel channel;

static size_t rows_in(uint64_t number) { return 1 + number % MOST_ROWS; }

void set_up(void) {
    sr_message message = {.count = 1, .sizes = &row_bytes};
    channel =
        (sr_channel){.clients = 1, .max_rows = MOST_ROWS, .request = message, .reply = message};
    expect(sr_measure_channel(&channel) <= MODEL_BYTES, "the channel does not fit");
    sr_map_channel(&channel, segment);
    channel.control->mailboxes_used = 1;
}

static void client(int index) {
    for (uint64_t number = 1; number <= CALLS; number++) {
        uint64_t rows[MOST_ROWS] = {number, number};
        char *column = (char *)rows;
        sr_post(&channel, 0, &column, rows_in(number));
        for (unsigned looks = choose(12); looks; looks--) {
            uint64_t word = sr_call_word(&channel, 0);
            if (sr_call_state(word) == SR_TAKEN && !choose(8)) sr_post_again(&channel, 0, word);
            if (sr_call_state(word) != SR_REPLIED) continue;
            sr_read_reply(&channel, 0, word, &column, rows_in(number));
            for (size_t i = 0; i < rows_in(number); i++)
                expect(rows[i] == number + 100, "a reply is not that of its call");
            break;
        }
    }
}

static void server(int index) {
    for (int round = 0; round < 6; round++) {
        uint64_t rows[MOST_ROWS];
        char *column = (char *)rows;
        size_t next = 0;
        sr_call call;
        if (!sr_take_calls(&channel, index, &next, MOST_ROWS, &call)) continue;
        if (!sr_read_request(&channel, &call, &column)) continue;
        uint64_t number = sr_call_number(call.word);
        expect(call.rows == rows_in(number), "a request is not that of its call");
        for (size_t i = 0; i < call.rows; i++) {
            expect(rows[i] == number, "a request is not that of its call");
            rows[i] += 100;
        }
        sr_reply(&channel, &call, &column);
    }
}

scenario_thread *const threads[MODEL_THREADS] = {client, server, server};

void check(void) {}
