/* Linked into the staged build: the process stops itself at the pause point that a test chose. */
#include <signal.h>
#include <string.h>

static long points_left;
static const char *also_at = "";
static char *stopped_at; /* shared with the test */

__attribute__((visibility("default"))) void sr_stop_at(long point, char *name) {
    points_left = point;
    stopped_at = name;
}

/* A second stop, for a point that only others' doings during the first can lead to. */
__attribute__((visibility("default"))) void sr_stop_also_at(const char *point) { also_at = point; }

void sr_pause(const char *point) {
    if ((points_left > 0 && --points_left == 0) || !strcmp(point, also_at)) {
        strcpy(stopped_at, point);
        raise(SIGSTOP);
    }
}
