/* All that the core asks of the operating system. One file in this folder implements it for each
 * family of systems. A function that fails sets errno. */
#ifndef SR_SYSTEM_H
#define SR_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SR_HUGE_PAGE ((size_t)2 << 20)

/* A mapping of the file's first bytes that other processes share; or NULL. */
char *sr_map_file(int fd, size_t size, bool writable);
void sr_unmap_file(char *base, size_t size);
/* Tries to make this part of a mapping one huge page. */
bool sr_make_huge_page(char *start);

/* For a large block of private memory, which gets huge pages where the system has them; or NULL. */
void *sr_allocate_large(size_t size, size_t alignment);
void sr_free_large(void *block);

int64_t sr_milliseconds(void);    /* of a clock that never goes back */
void sr_sleep(long microseconds); /* less than a second */
uint64_t sr_entropy(void);

/* From then on, each forked child raises `sr_fork_count`. */
bool sr_count_forks(void);
extern unsigned sr_fork_count;

/* Ends this process that long after its parent has died, whatever its threads are doing. A later
 * call changes the seconds. */
bool sr_exit_after_parent(int parent_pid, int seconds);

#endif
