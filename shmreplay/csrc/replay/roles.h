/* Which of a ring's fields make its rows steps of an env. */
#ifndef SR_ROLES_H
#define SR_ROLES_H

#include "../table/protocol.h"

#define SR_MAX_REWARDS 4096

/* Field numbers. Fields [0, obs_count) are the observation, and pair with those from next_obs. */
typedef struct {
    size_t obs_count, reward, next_obs, terminated, truncated;
} sr_roles;

static inline bool sr_roles_fit(const sr_ring *ring, const sr_roles *roles) {
    size_t count = ring->field_count;
    if (!sr_within(roles->next_obs, roles->obs_count, roles->obs_count, count) ||
        roles->reward >= count || roles->terminated >= count || roles->truncated >= count)
        return false;
    const sr_field *fields = ring->fields, *reward = &fields[roles->reward];
    for (size_t f = 0; f < roles->obs_count; f++) {
        const sr_field *next = &fields[roles->next_obs + f];
        if (fields[f].size != next->size || fields[f].outer != next->outer ||
            next->in_heap != fields[f].in_heap || next->apart != (next->outer || next->in_heap))
            return false;
    }
    return fields[roles->terminated].size == 1 && fields[roles->truncated].size == 1 &&
           !reward->outer && !reward->in_heap && reward->size % 4 == 0 &&
           reward->size <= 4 * SR_MAX_REWARDS;
}

/* The caller checks the row's stamp afterwards. */
static inline bool sr_flag(const sr_ring *ring, const sr_record *row, size_t field) {
    return ((const char *)row)[ring->fields[field].offset];
}

#endif
