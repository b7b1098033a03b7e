/* Every row that a request could get, found by a scan. It is the last resort of a draw, for a ring
 * of mostly gaps or a filter that few rows pass. */
#ifndef SR_CANDIDATES_H
#define SR_CANDIDATES_H

#include "request.h"

typedef struct {
    int64_t *ids;
    size_t count, room;
    double *sums;    /* a binary tree with the root at 1, and the masses from `count` on */
    int64_t head;    /* as a scan for windows began */
    uint8_t *walked; /* during one: a bit for each position that a walk has passed */
    bool in_flux;    /* writers may have hidden some from the scan */
} sr_candidates;

/* These two return false if memory has run out. The first leaves priorities out of account. */
bool sr_list_candidates(const sr_ring *ring, const sr_request *request, sr_candidates *list);
bool sr_weigh_candidates(const sr_ring *ring, sr_candidates *list);
void sr_free_candidates(sr_candidates *list);

static inline double sr_candidates_mass(const sr_candidates *list) {
    return list->count ? list->sums[1] : 0;
}

/* In proportion to mass, of which there must be some. */
size_t sr_choose_candidate(const sr_candidates *list, uint64_t *random);
void sr_drop_candidate(sr_candidates *list, size_t index);

#endif
