#include "events.h"

#include "../os/system.h"

#define ONE_COUNT 4

static uint64_t word_of(uint32_t due, uint32_t count, unsigned state) {
    return (uint64_t)due << 32 | (count & ~(uint32_t)SR_EVENT_STATE) | state;
}

uint64_t sr_prepare_wait(sr_event *event, int64_t due) {
    uint64_t word = sr_load(event, relaxed), ticket;
    do {
        uint32_t earliest = (uint32_t)due, others = (uint32_t)(word >> 32);
        if ((word & SR_EVENT_STATE) == SR_AWAITED && (int32_t)(others - earliest) < 0)
            earliest = others;
        ticket = word_of(earliest, (uint32_t)word, SR_AWAITED);
    } while (ticket != word && !sr_swap(event, &word, ticket)); /* E1 */
    atomic_thread_fence(memory_order_seq_cst);                  /* E2 */
    SR_PAUSE("event.prepared");
    return ticket;
}

void sr_await(const sr_event *event, uint64_t ticket, int64_t microseconds) {
    sr_futex_wait((const void *)event, (uint32_t)ticket, microseconds);
}

SR_COLD void sr_wake_waiters(sr_event *event) {
    uint64_t word = atomic_load(event), raised;
    do {
        if (!(word & SR_EVENT_STATE)) return;
        raised = word_of((uint32_t)(word >> 32), (uint32_t)word + ONE_COUNT, SR_NOTIFYING);
    } while (!sr_swap(event, &word, raised));
    SR_PAUSE("event.raised");
    sr_futex_wake((const void *)event);
    SR_PAUSE("event.woken");
    sr_swap(event, &raised, raised & ~(uint64_t)SR_EVENT_STATE); /* E4 */
}
