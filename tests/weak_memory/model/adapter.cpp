/* Runs a scenario under Relacy: `program SCHEDULES [SYMPTOM]`.
 *
 * Each word of the segment that a thread stores to becomes one of Relacy's atomics, so a load may
 * return any recent value that C11 allows. Plain accesses count as relaxed ones. They arrive
 * through memcpy, or through the calls that -fsanitize=thread puts before each; no sanitizer is
 * linked.
 *
 * The last line of output is the verdict, and Relacy's history of a failed schedule comes before
 * it. With a SYMPTOM, all others are ignored. Schedule n is seeded with n. */
#include <csetjmp>
#include <cstdio>

#include "model.h"

/* Relacy defines macros with the names of the orders. */
static const memory_order RELAXED = memory_order_relaxed;

#include <relacy/relacy.hpp>
#undef new

alignas(128) char segment[MODEL_BYTES];

namespace {

const rl::memory_order ORDERS[] = {rl::mo_relaxed, rl::mo_acquire, rl::mo_release, rl::mo_acq_rel,
                                   rl::mo_seq_cst};
const model_site PLAIN_ACCESS = {"a plain access", "", 0};
const size_t HALF_WORD = 4, MOST_WORDS = 1024;

rl::debug_info info(model_site site) { return rl::debug_info(site.function, site.file, site.line); }

uint64_t peek(const void *at, size_t size) {
    uint64_t value = 0;
    memcpy(&value, at, size);
    return value;
}

void poke(void *at, size_t size, uint64_t value) { memcpy(at, &value, size); }

uint64_t cut_to(size_t size, uint64_t value) { return peek(&value, size); }

/* Four or eight bytes of the segment, from the first time that the model needs them. */
struct Word {
    char *at;
    size_t size;
    rl::generic_atomic<uint64_t, true> value;
    rl::var_data *stores, *copies; /* race detectors: for plain stores, and for loads as well */

    Word(char *at, size_t size)
        : at(at), size(size), stores(rl::ctx().var_ctor()), copies(rl::ctx().var_ctor()) {
        backdate(peek(at, size));
    }

    ~Word() {
        poke(at, size, value.debug_value());
        rl::ctx().var_dtor(stores);
        rl::ctx().var_dtor(copies);
    }

    /* Makes `first` a value from before the threads began. Relacy has no call for that, and making
     * every word at the start would take most of the time. */
    void backdate(uint64_t first) {
        value.value_ = value.history_[value.last_index_] = first;
        auto *data = static_cast<rl::atomic_data_impl<MODEL_THREADS> *>(value.impl_);
        for (auto &seen : data->history_[value.last_index_].first_seen_order_)
            seen = rl::timestamp_t(-1);
    }
};

struct Thread {
    bool copies_must_not_race;
    unsigned life; /* 1 + the accesses left before a kill, or 0 */
    jmp_buf killed;
};

/* The state of one schedule. Relacy takes over `new`, so the words have static storage. */
alignas(Word) char word_storage[MOST_WORDS][sizeof(Word)];
size_t word_count;
Word *words[MODEL_BYTES / HALF_WORD];
Thread thread_states[MODEL_THREADS];
bool threads_running;
unsigned turn_length; /* how many accesses a thread makes in a row, on average */
struct {
    char *at;
    size_t size;
} unsent; /* a plain store that the compiler has announced */

const char *sought_symptom, *found_symptom;

Thread &this_thread() { return thread_states[rl::thread_index()]; }

bool is_modelled(const void *at) {
    return threads_running && uintptr_t(at) - uintptr_t(segment) < MODEL_BYTES;
}

void require(bool condition, const char *problem) {
    if (condition) return;
    printf("the model cannot run this: %s\n", problem);
    exit(2);
}

/* NULL if the segment still has the only value that the word has had. */
Word *find_word(const void *at, size_t size) {
    size_t offset = static_cast<const char *>(at) - segment;
    require((size == 4 || size == 8) && offset % size == 0, "an access is not to aligned words");
    Word *word = words[offset / HALF_WORD], *last = words[(offset + size - 1) / HALF_WORD];
    require(word == last && (!word || word->size == size), "a word is accessed in two sizes");
    return word;
}

Word &make_word(const void *at, size_t size) {
    if (Word *word = find_word(at, size)) return *word;
    require(word_count < MOST_WORDS, "too many words are stored to");
    size_t offset = static_cast<const char *>(at) - segment;
    Word *word = new (word_storage[word_count++]) Word(segment + offset, size);
    words[offset / HALF_WORD] = words[(offset + size - 1) / HALF_WORD] = word;
    return *word;
}

/* The size of the first word in a run of bytes. */
size_t first_word_size(const void *at, size_t size) {
    if (uintptr_t(at) % 8 == 0 && size >= 8) return 8;
    return size < HALF_WORD ? size : HALF_WORD;
}

/* Relacy would switch threads at every access, and so hardly ever let one lap another. It may not
 * while one of these exists, which leaves the choice to `take_turns`. */
struct Uninterrupted : rl::preemption_disabler {
    Uninterrupted() : rl::preemption_disabler(rl::ctx()) {}
};

void store_plainly(Word &word, uint64_t value, model_site site) {
    rl::thread_info_base &thread = *rl::ctx().threadx_;
    bool ordered = word.stores->store(thread);
    expect(ordered, "two writers' stores race");
    if (ordered) expect(word.copies->store(thread), "a store races with a copy");
    Uninterrupted guard;
    word.value.store(value, rl::mo_relaxed, info(site));
}

/* The compiler announces a plain store before it is made, so its value is fetched afterwards. */
void send_plain_store() {
    while (unsent.size) {
        size_t size = first_word_size(unsent.at, unsent.size);
        store_plainly(*find_word(unsent.at, size), peek(unsent.at, size), PLAIN_ACCESS);
        unsent.at += size;
        unsent.size -= size;
    }
}

/* Comes before every access. */
void take_turns() {
    send_plain_store();
    Thread &thread = this_thread();
    if (thread.life && --thread.life == 0) _longjmp(thread.killed, 1);
    if (choose(turn_length) == 0) rl::ctx().sched();
}

uint64_t load(const void *at, size_t size, memory_order order, model_site site) {
    Word *word = find_word(at, size);
    Uninterrupted guard;
    if (word) return word->value.load(ORDERS[order], info(site));
    rl::ctx().sched(); /* which counts towards the limit that ends an endless loop */
    return peek(at, size);
}

uint64_t load_plainly(const void *at, size_t size, model_site site) {
    if (this_thread().copies_must_not_race)
        expect(make_word(at, size).copies->load(*rl::ctx().threadx_), "a store races with a copy");
    return load(at, size, RELAXED, site);
}

/* Puts the values that this thread is to see where its own load will find them. */
void before_plain_load(void *start, size_t left) {
    if (!is_modelled(start)) return;
    take_turns();
    for (char *at = static_cast<char *>(start); left;) {
        size_t size = first_word_size(at, left);
        poke(at, size, load_plainly(at, size, PLAIN_ACCESS));
        at += size;
        left -= size;
    }
}

void before_plain_store(void *start, size_t size) {
    if (!is_modelled(start)) return;
    take_turns();
    unsent.at = static_cast<char *>(start);
    unsent.size = size;
    for (size_t done = 0; done < size;)
        done += make_word(unsent.at + done, first_word_size(unsent.at + done, size - done)).size;
}

uint64_t changed(uint64_t old, model_change change, uint64_t operand) {
    switch (change) {
    case MODEL_ADD: return old + operand;
    case MODEL_OR: return old | operand;
    case MODEL_AND: return old & operand;
    default: return operand;
    }
}

struct Scenario : rl::test_suite<Scenario, MODEL_THREADS> {
    void before() {
        memset(segment, 0, sizeof segment);
        memset(words, 0, sizeof words);
        memset(thread_states, 0, sizeof thread_states);
        word_count = unsent.size = 0;
        turn_length = 2u << choose(6);
        threads_running = false;
        set_up();
        threads_running = true;
    }

    void thread(unsigned index) {
        if (threads[index]) threads[index](index);
        send_plain_store();
    }

    void after() {
        threads_running = false;
        for (size_t i = 0; i < word_count; i++) reinterpret_cast<Word *>(word_storage[i])->~Word();
        check();
    }
};

} // namespace

void expect(bool condition, const char *symptom) {
    if (condition || (sought_symptom && strcmp(symptom, sought_symptom))) return;
    found_symptom = symptom;
    rl::ctx().fail_test(symptom, rl::test_result_user_assert_failed, RL_INFO);
}

unsigned choose(unsigned bound) { return rl::rand(bound); }

void kill_after(unsigned accesses, scenario_thread *work, int index) {
    this_thread().life = accesses + 1;
    if (!_setjmp(this_thread().killed)) work(index);
    this_thread().life = 0;
}

void forbid_racing_copies(void) { this_thread().copies_must_not_race = true; }

uint64_t model_load(const void *at, size_t size, memory_order order, model_site site) {
    if (!is_modelled(at)) return peek(at, size);
    take_turns();
    return load(at, size, order, site);
}

void model_store(void *at, size_t size, uint64_t value, memory_order order, model_site site) {
    if (!is_modelled(at)) return poke(at, size, value);
    take_turns();
    Uninterrupted guard;
    make_word(at, size).value.store(cut_to(size, value), ORDERS[order], info(site));
}

uint64_t model_modify(void *at, size_t size, model_change change, uint64_t operand,
                      memory_order order, model_site site) {
    if (!is_modelled(at)) {
        uint64_t old = peek(at, size);
        poke(at, size, changed(old, change, operand));
        return old;
    }
    take_turns();
    Uninterrupted guard;
    Word &word = make_word(at, size);
    uint64_t value = cut_to(size, changed(word.value.debug_value(), change, operand));
    return word.value.exchange(value, ORDERS[order], info(site));
}

bool model_swap(void *at, size_t size, void *expected, uint64_t value, memory_order order,
                model_site site) {
    uint64_t seen = peek(expected, size);
    bool swapped;
    if (is_modelled(at)) {
        take_turns();
        Uninterrupted guard;
        swapped = make_word(at, size).value.compare_exchange(
            rl::bool_t<false>(), seen, cut_to(size, value), ORDERS[order], info(site));
    } else {
        swapped = seen == peek(at, size);
        seen = peek(at, size);
        if (swapped) poke(at, size, value);
    }
    poke(expected, size, seen);
    return swapped;
}

void model_fence(memory_order order, model_site site) {
    if (!threads_running || order == RELAXED) return;
    take_turns();
    Uninterrupted guard;
    rl::atomic_thread_fence(ORDERS[order], info(site));
}

void *model_copy(void *to, const void *from, size_t size, model_site site) {
    if (!is_modelled(to) && !is_modelled(from)) return memcpy(to, from, size);
    for (size_t done = 0, part; done < size; done += part) {
        char *target = static_cast<char *>(to) + done;
        const char *source = static_cast<const char *>(from) + done;
        part = first_word_size(is_modelled(to) ? target : source, size - done);
        take_turns();
        uint64_t value = is_modelled(from) ? load_plainly(source, part, site) : peek(source, part);
        if (is_modelled(to)) store_plainly(make_word(target, part), value, site);
        else poke(target, part, value);
    }
    return to;
}

#define PLAIN_ACCESSES_OF(size)                                                                    \
    void __tsan_read##size(void *at) { before_plain_load(at, size); }                              \
    void __tsan_write##size(void *at) { before_plain_store(at, size); }

extern "C" {
PLAIN_ACCESSES_OF(1)
PLAIN_ACCESSES_OF(2)
PLAIN_ACCESSES_OF(4)
PLAIN_ACCESSES_OF(8)
PLAIN_ACCESSES_OF(16)
void __tsan_read_range(void *at, size_t size) { before_plain_load(at, size); }
void __tsan_write_range(void *at, size_t size) { before_plain_store(at, size); }
void __tsan_init() {}

/* The core's pause points lie where a stop is most dangerous, so threads often switch there. */
void sr_pause(const char *) {
    if (!threads_running) return;
    send_plain_store();
    if (choose(turn_length / 4 + 1) == 0) rl::ctx().sched();
}
}

int main(int argc, char **argv) {
    std::ostream nowhere(nullptr);
    rl::test_params params;
    params.iteration_count = strtoull(argv[1], nullptr, 10);
    params.execution_depth_limit = 100000;
    params.progress_stream = &nowhere;
    sought_symptom = argc > 2 ? argv[2] : nullptr;
    if (rl::simulate<Scenario>(params)) {
        std::cout << "passed " << params.stop_iteration << " schedules" << std::endl;
        return 0;
    }
    const char *symptom = found_symptom ? found_symptom : rl::test_result_str(params.test_result);
    std::cout << "schedule " << params.stop_iteration << ": " << symptom << std::endl;
    return 1;
}
