/* Pause points between shared-memory steps. They exist only in the build for staged-fault tests. */
#ifndef SR_PAUSE_H
#define SR_PAUSE_H

#ifdef SR_STAGED
void sr_pause(const char *point); /* supplied by the tests */
#define SR_PAUSE(point) sr_pause(point)
#else
#define SR_PAUSE(point) ((void)0)
#endif

#endif
