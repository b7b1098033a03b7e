/* Covers: the fewest nodes of a tree that have just the positions of a span below them.
 *
 * A draw within a span starts at one of those nodes. On a read-only handle, a cover also leaves out
 * every sum that a log (changes.h) shows to be stale, and has that node's children in its place. */
#ifndef SR_COVER_H
#define SR_COVER_H

#include "changes.h"

typedef struct {
    size_t level, index;
    uint64_t word;
    double running; /* the mass of this node and of those before it */
} sr_cover_node;

/* Nodes with no mass are left out. `nodes` is from malloc. */
typedef struct {
    sr_cover_node *nodes;
    size_t count;
} sr_cover;

/* It is empty if there is no memory. */
sr_cover sr_make_cover(const sr_ring *ring, const sr_tree *tree, sr_span span);

/* Whether this is a read-only handle, and some log has changes that the sums may lack. */
bool sr_sums_lag(const sr_ring *ring);

/* With every change that is in a log. */
double sr_total_mass(const sr_ring *ring, const sr_tree *tree);

#endif
