/* Linked into the staged build: the process stops itself at the pause point that a test chose. */
#include <signal.h>
#include <string.h>

static long points_left;
static char *stopped_at; /* shared with the test */

__attribute__((visibility("default"))) void sr_stop_at(long point, char *name) {
    points_left = point;
    stopped_at = name;
}

void sr_pause(const char *point) {
    if (points_left > 0 && --points_left == 0) {
        strcpy(stopped_at, point);
        raise(SIGSTOP);
    }
}
