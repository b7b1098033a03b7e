/* n-step returns: a way of reading chosen rows that sums the rewards which follow each. */
#ifndef SR_RETURNS_H
#define SR_RETURNS_H

#include "../table/gather.h"
#include "roles.h"

typedef struct {
    sr_reading reading; /* its length is n */
    const sr_roles *roles;
    double gamma;
    float *discount; /* or NULL */
} sr_returns;

sr_gatherer sr_gather_returns;
sr_anticipator sr_anticipate_returns; /* for the reading of an sr_returns */

#endif
