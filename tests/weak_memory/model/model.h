/* What joins C code to the model in adapter.cpp. The compiler puts this before every C file. */
#ifndef MODEL_H
#define MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MODEL_THREADS 4
#define MODEL_BYTES (64 * 1024)

/* The shared segment, which starts each schedule as zeros. Only accesses to it are modelled. All
 * other memory is in step at once, so threads can leave notes there without ordering anything. */
extern char segment[MODEL_BYTES];

/* A scenario defines these three. `set_up` runs before the threads, and all of them see its stores.
 * `check` runs after them, and sees all of theirs. A thread is called with its index here. */
typedef void scenario_thread(int index);
void set_up(void);
extern scenario_thread *const threads[MODEL_THREADS];
void check(void);

/* Fails the schedule with that symptom, unless the condition holds. */
void expect(bool condition, const char *symptom);
/* A number below `bound`, which the schedule decides. */
unsigned choose(unsigned bound);
/* Calls `work`, and abandons it as a kill would if it comes to more than that many accesses. */
void kill_after(unsigned accesses, scenario_thread *work, int index);
/* From now on, no plain store may race with this thread's plain loads. Otherwise it may, as in
 * any sequence lock. */
void forbid_racing_copies(void);

/* The rest is for stdatomic.h and memcpy. */
typedef enum {
    memory_order_relaxed,
    memory_order_acquire,
    memory_order_release,
    memory_order_acq_rel,
    memory_order_seq_cst
} memory_order;

typedef enum { MODEL_ADD, MODEL_OR, MODEL_AND, MODEL_EXCHANGE } model_change;

typedef struct {
    const char *function, *file;
    unsigned line;
} model_site;

uint64_t model_load(const void *at, size_t size, memory_order order, model_site site);
void model_store(void *at, size_t size, uint64_t value, memory_order order, model_site site);
uint64_t model_modify(void *at, size_t size, model_change change, uint64_t operand,
                      memory_order order, model_site site);
bool model_swap(void *at, size_t size, void *expected, uint64_t value, memory_order order,
                model_site site);
void model_fence(memory_order order, model_site site);
void *model_copy(void *to, const void *from, size_t size, model_site site);

#ifdef __cplusplus
}
#else
#define MODEL_HERE ((model_site){__func__, __FILE__, __LINE__})
#define memcpy(...) model_copy(__VA_ARGS__, MODEL_HERE)
#endif

#endif
