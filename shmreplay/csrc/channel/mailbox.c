#include "mailbox.h"

#define MOST_BYTES ((size_t)1 << 40)

static uint64_t word_of(uint64_t number, unsigned server, unsigned state) {
    return number << 8 | server << 3 | state;
}

static bool measure_area(sr_message *message, size_t rows, size_t least) {
    size_t row = 0;
    for (size_t f = 0; f < message->count; f++) {
        if (message->sizes[f] > MOST_BYTES) return false;
        row += message->sizes[f];
    }
    if (row > MOST_BYTES / rows) return false;
    size_t bytes = row * rows > least ? row * rows : least;
    message->bytes = (bytes + SR_APART - 1) / SR_APART * SR_APART;
    return true;
}

size_t sr_measure_channel(sr_channel *channel) {
    if (!channel->clients || channel->clients > 1 << 16 || !channel->max_rows ||
        !measure_area(&channel->request, channel->max_rows, 0) ||
        !measure_area(&channel->reply, channel->max_rows, SR_MESSAGE_BYTES))
        return 0;
    channel->stride =
        sizeof(sr_mailbox) + channel->request.bytes + SR_SERVERS * channel->reply.bytes;
    return sizeof(sr_channel_control) + channel->clients * channel->stride;
}

void sr_map_channel(sr_channel *channel, char *base) {
    channel->control = (sr_channel_control *)base;
    channel->mailboxes = base + sizeof(sr_channel_control);
}

static char *request_area(const sr_channel *channel, size_t client) {
    return (char *)(sr_mailbox_of(channel, client) + 1);
}

static char *reply_area(const sr_channel *channel, size_t client, unsigned server) {
    return request_area(channel, client) + channel->request.bytes + server * channel->reply.bytes;
}

const char *sr_reply_area(const sr_channel *channel, size_t client, unsigned server) {
    return reply_area(channel, client, server);
}

static void fill_area(const sr_channel *channel, const sr_message *message, char *area,
                      char *const *columns, size_t first, size_t rows) {
    for (size_t f = 0; f < message->count; f++) {
        size_t size = message->sizes[f];
        if (size) memcpy(area, columns[f] + first * size, rows * size);
        area += channel->max_rows * size;
        SR_PAUSE("channel.writing");
    }
}

static void read_area(const sr_channel *channel, const sr_message *message, const char *area,
                      char *const *columns, size_t first, size_t rows) {
    for (size_t f = 0; f < message->count; f++) {
        size_t size = message->sizes[f];
        if (size) memcpy(columns[f] + first * size, area, rows * size);
        area += channel->max_rows * size;
        SR_PAUSE("channel.reading");
    }
}

static uint64_t begin_next_call(sr_mailbox *mailbox) {
    uint64_t idle = word_of(sr_call_number(sr_load(&mailbox->call, relaxed)) + 1, 0, SR_IDLE);
    atomic_store(&mailbox->call, idle); /* Q1 */
    return idle;
}

uint64_t sr_post(const sr_channel *channel, size_t client, char *const *columns, size_t rows) {
    sr_mailbox *mailbox = sr_mailbox_of(channel, client);
    uint64_t idle = begin_next_call(mailbox);
    atomic_thread_fence(memory_order_release); /* Q2 */
    sr_store(&mailbox->rows, (int64_t)rows, relaxed);
    fill_area(channel, &channel->request, request_area(channel, client), columns, 0, rows);
    atomic_store(&mailbox->call, idle | SR_POSTED); /* Q3 */
    SR_PAUSE("channel.posted");
    sr_notify(&channel->control->posted);
    return sr_call_number(idle);
}

void sr_read_reply(const sr_channel *channel, size_t client, uint64_t word, char *const *columns,
                   size_t rows) {
    const char *area = reply_area(channel, client, sr_call_server(word));
    read_area(channel, &channel->reply, area, columns, 0, rows);
}

void sr_withdraw(const sr_channel *channel, size_t client) {
    begin_next_call(sr_mailbox_of(channel, client));
}

void sr_post_again(const sr_channel *channel, size_t client, uint64_t word) {
    SR_PAUSE("channel.posting_again");
    uint64_t posted = word_of(sr_call_number(word), 0, SR_POSTED);
    sr_swap(&sr_mailbox_of(channel, client)->call, &word, posted);
    sr_notify(&channel->control->posted);
}

static size_t mailboxes_used(const sr_channel *channel) {
    size_t used = (size_t)atomic_load(&channel->control->mailboxes_used);
    return used < channel->clients ? used : channel->clients;
}

/* Within the limit whatever the segment holds. It is true only while the call's word stands. */
static size_t rows_of(const sr_channel *channel, const sr_mailbox *mailbox) {
    size_t rows = (size_t)sr_load(&mailbox->rows, relaxed);
    return rows >= 1 && rows <= channel->max_rows ? rows : 1;
}

void sr_take_over_seat(const sr_channel *channel, unsigned server) {
    for (size_t client = 0, used = mailboxes_used(channel); client < used; client++) {
        uint64_t word = sr_call_word(channel, client);
        if (sr_call_state(word) == SR_TAKEN && sr_call_server(word) == server)
            sr_post_again(channel, client, word);
    }
}

sr_backlog sr_look_at_calls(const sr_channel *channel) {
    sr_backlog backlog = {0, true};
    for (size_t client = 0, used = mailboxes_used(channel); client < used; client++) {
        const sr_mailbox *mailbox = sr_mailbox_of(channel, client);
        unsigned state = sr_call_state(sr_call_word(channel, client));
        if (state == SR_POSTED) backlog.rows += rows_of(channel, mailbox);
        else if (state != SR_TAKEN && sr_load(&mailbox->presence, relaxed) & 1)
            backlog.all_are_waiting = false;
    }
    return backlog;
}

/* It stops at a call that does not fit, and starts there the next time. So none is passed over. */
size_t sr_take_calls(const sr_channel *channel, unsigned server, size_t *next, size_t most_rows,
                     sr_call *calls) {
    size_t used = mailboxes_used(channel), count = 0, filled = 0;
    for (size_t visited = 0; visited < used; visited++, ++*next) {
        size_t client = *next %= used;
        sr_mailbox *mailbox = sr_mailbox_of(channel, client);
        uint64_t word = sr_load(&mailbox->call, acquire); /* Q4 */
        if (sr_call_state(word) != SR_POSTED) continue;
        size_t rows = rows_of(channel, mailbox);
        if (filled + rows > most_rows) break;
        uint64_t taken = word_of(sr_call_number(word), server, SR_TAKEN);
        SR_PAUSE("channel.taking");
        if (!sr_swap(&mailbox->call, &word, taken)) continue;
        SR_PAUSE("channel.taken");
        calls[count++] = (sr_call){client, filled, rows, taken};
        filled += rows;
    }
    return count;
}

bool sr_read_request(const sr_channel *channel, const sr_call *call, char *const *columns) {
    const char *area = request_area(channel, call->client);
    read_area(channel, &channel->request, area, columns, call->first, call->rows);
    atomic_thread_fence(memory_order_acquire);                                          /* Q5 */
    return sr_load(&sr_mailbox_of(channel, call->client)->call, relaxed) == call->word; /* Q6 */
}

static void answer(const sr_channel *channel, const sr_call *call, unsigned state) {
    sr_mailbox *mailbox = sr_mailbox_of(channel, call->client);
    uint64_t taken = call->word;
    uint64_t answered = word_of(sr_call_number(taken), sr_call_server(taken), state);
    if (!sr_swap(&mailbox->call, &taken, answered)) return; /* Q8 */
    SR_PAUSE("channel.answered");
    sr_notify(&mailbox->answered);
}

void sr_reply(const sr_channel *channel, const sr_call *call, char *const *columns) {
    char *area = reply_area(channel, call->client, sr_call_server(call->word));
    fill_area(channel, &channel->reply, area, columns, call->first, call->rows); /* Q7 */
    answer(channel, call, SR_REPLIED);
}

void sr_fail(const sr_channel *channel, const sr_call *call, const char *message, size_t size) {
    char *area = reply_area(channel, call->client, sr_call_server(call->word));
    if (size >= SR_MESSAGE_BYTES) size = SR_MESSAGE_BYTES - 1;
    memcpy(area, message, size);
    area[size] = 0;
    answer(channel, call, SR_FAILED);
}
