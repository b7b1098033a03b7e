/* Event counts: how a waiter sleeps until another process has done something, without a lock.
 *
 * A wake-up is only a hint. Every sleep has a short timeout, after which the waiter looks for
 * itself. So nobody owes anybody a wake-up, and an add needs no fence for the sake of waiters.
 *
 * An event is one word: due << 32 | count << 2 | state. The kernel compares its lower half.
 *
 *   E1 a waiter makes the state AWAITED, and keeps the word as its ticket
 *   E2 fence (seq_cst). It looks at its condition, and sleeps unless the word has changed
 *   E3 a notifier makes the condition true, and loads the word. If it is QUIET, that is all
 *   E4 otherwise it raises the count, wakes all sleepers, and only then makes the state QUIET
 *
 * So a notifier that is killed or stopped within E4 leaves the state for the next one to see.
 *
 * `due` is the low half of a number that rises, such as a ring's head. It spares a waiter that
 * needs many more rows a wake-up for each of them. */
#ifndef SR_EVENTS_H
#define SR_EVENTS_H

#include "protocol.h"

enum { SR_QUIET, SR_AWAITED, SR_NOTIFYING, SR_EVENT_STATE };

/* E1 and the fence. Returns the ticket. The earliest `due` of all waiters holds. */
uint64_t sr_prepare_wait(sr_event *event, int64_t due);
/* Sleeps unless there has been a notification since the ticket. It may return early. */
void sr_await(const sr_event *event, uint64_t ticket, int64_t microseconds);
/* E4. */
void sr_wake_waiters(sr_event *event);

static inline bool sr_is_awaited(const sr_event *event) {
    return atomic_load(event) & SR_EVENT_STATE; /* E3 */
}

static inline bool sr_is_due(const sr_event *event, int64_t now) {
    return (int32_t)((uint32_t)now - (uint32_t)(sr_load(event, relaxed) >> 32)) >= 0;
}

static inline void sr_notify(sr_event *event) {
    if (sr_is_awaited(event)) sr_wake_waiters(event);
}

#endif
