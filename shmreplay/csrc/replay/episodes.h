/* Finding episodes, and steps within them. */
#ifndef SR_EPISODES_H
#define SR_EPISODES_H

#include "roles.h"

/* Lists steps that end an episode: among `tries` random positions, or with 0 tries among all. */
size_t sr_episode_ends(const sr_ring *ring, const sr_roles *roles, uint64_t *random, size_t tries,
                       int64_t *ids, size_t most);
/* The length of the episode that ends at `last`, or 0 unless it is held whole. Its ids, if there is
 * room for them, end at ids[room - 1]. */
size_t sr_trace_episode(const sr_ring *ring, int64_t last, int64_t *ids, size_t room);
/* The last held step of the episode from `id` on, or with `random` any of them; -1 if it is gone.
 * Adds the steps that it passed to `walked`. */
int64_t sr_later_step(const sr_ring *ring, int64_t id, uint64_t *random, size_t *walked);

#endif
