/* A channel: clients post requests, and servers answer them in batches.
 *
 * Each client has a mailbox, held by a lock. One word in it says how its latest call stands:
 * number << 8 | server << 3 | state. The number rises with each call.
 *
 *   IDLE -> POSTED -> TAKEN -> REPLIED or FAILED, and from TAKEN back to POSTED if the server dies
 *
 * A client                                     A server
 *   Q1 store IDLE, with the next number          Q4 swap POSTED for TAKEN, with its seat  (acquire)
 *   Q2 fence (release); copy the request         Q5 copy the request; fence (acquire)
 *   Q3 store POSTED              (release)       Q6 load the word again; discard on a mismatch
 *   Q9 load the word             (acquire)       Q7 copy the reply into its own area
 *      copy from that server's area              Q8 swap TAKEN for REPLIED or FAILED      (release)
 *
 * A client may give a call up at any time, and Q6 and Q8 then fail. Each server's seat has a reply
 * area of its own in each mailbox, so a server that was stopped in Q7 spoils no later reply.
 *
 * A client that finds its server's lock free posts the call again. A new server first does that for
 * all calls that bear its seat, whose lock is no longer free. */
#ifndef SR_MAILBOX_H
#define SR_MAILBOX_H

#include "../table/events.h"

#define SR_SERVERS 4
#define SR_MESSAGE_BYTES 2048 /* of a FAILED call, which has it in place of a reply */

enum { SR_IDLE, SR_POSTED, SR_TAKEN, SR_REPLIED, SR_FAILED };

typedef struct {
    alignas(SR_APART) _Atomic int64_t pid; /* for display, as the counts are */
    _Atomic int64_t batches, calls, rows, failed;
} sr_server_counts;

typedef struct {
    alignas(SR_APART) sr_event posted;
    alignas(SR_APART) _Atomic int64_t mailboxes_used; /* those above this were never taken */
    sr_server_counts servers[SR_SERVERS];
} sr_channel_control;

typedef struct {
    alignas(SR_APART) _Atomic uint64_t call;
    sr_event answered;
    _Atomic int64_t rows;
    _Atomic int64_t presence; /* odd while it has a client; see _channel/seats.py */
    _Atomic int64_t pid;
} sr_mailbox;

/* A request or a reply. Its area has a column of `max_rows` for each field. */
typedef struct {
    size_t count, *sizes; /* of the fields, for one row */
    size_t bytes;         /* of the area */
} sr_message;

/* A process's private view. A mailbox is followed by its request, and then by the replies. */
typedef struct {
    size_t clients, max_rows, stride;
    sr_message request, reply;
    sr_channel_control *control;
    char *mailboxes;
} sr_channel;

/* Sets the sizes of the areas, and returns that of the whole; or 0 if it is too large. */
size_t sr_measure_channel(sr_channel *channel);
void sr_map_channel(sr_channel *channel, char *base);

static inline sr_mailbox *sr_mailbox_of(const sr_channel *channel, size_t client) {
    return (sr_mailbox *)(channel->mailboxes + client * channel->stride);
}

static inline unsigned sr_call_state(uint64_t word) { return word & 7; }
static inline unsigned sr_call_server(uint64_t word) { return (word >> 3) % SR_SERVERS; }
static inline uint64_t sr_call_number(uint64_t word) { return word >> 8; }

/* For the holder of the mailbox. */

/* Q1 to Q3. Returns the call's number. */
uint64_t sr_post(const sr_channel *channel, size_t client, char *const *columns, size_t rows);
/* Q9. */
static inline uint64_t sr_call_word(const sr_channel *channel, size_t client) {
    return sr_load(&sr_mailbox_of(channel, client)->call, acquire);
}
/* For a word that is REPLIED or FAILED. */
void sr_read_reply(const sr_channel *channel, size_t client, uint64_t word, char *const *columns,
                   size_t rows);
const char *sr_reply_area(const sr_channel *channel, size_t client, unsigned server);
void sr_withdraw(const sr_channel *channel, size_t client);
/* For a word that is TAKEN by a dead server. */
void sr_post_again(const sr_channel *channel, size_t client, uint64_t word);

/* For the holder of a server's seat. */

typedef struct {
    size_t client, first, rows; /* `first` is its first row in the batch */
    uint64_t word;
} sr_call;

typedef struct {
    size_t rows;          /* of the calls that are POSTED */
    bool all_are_waiting; /* no client could add a call to those */
} sr_backlog;

void sr_take_over_seat(const sr_channel *channel, unsigned server);
sr_backlog sr_look_at_calls(const sr_channel *channel);
/* Q4, for the calls from `*next` on, round the mailboxes, while they fit. Returns how many. */
size_t sr_take_calls(const sr_channel *channel, unsigned server, size_t *next, size_t most_rows,
                     sr_call *calls);
/* Q5 and Q6. False if the client has given the call up. */
bool sr_read_request(const sr_channel *channel, const sr_call *call, char *const *columns);
/* Q7 and Q8. */
void sr_reply(const sr_channel *channel, const sr_call *call, char *const *columns);
void sr_fail(const sr_channel *channel, const sr_call *call, const char *message, size_t size);

#endif
