/* Stands in for the compiler's <stdatomic.h>, and sends each operation to the model. */
#ifndef MODEL_STDATOMIC_H
#define MODEL_STDATOMIC_H

#include "model.h"

#define _Atomic
#define ATOMIC_LONG_LOCK_FREE 2
#define ATOMIC_LLONG_LOCK_FREE 2

#define atomic_thread_fence(order) model_fence(order, MODEL_HERE)
#define atomic_load_explicit(at, order)                                                            \
    ((__typeof__(*(at)))model_load(at, sizeof *(at), order, MODEL_HERE))
#define atomic_store_explicit(at, value, order)                                                    \
    model_store(at, sizeof *(at), value, order, MODEL_HERE)
/* A swap that fails has the order of one that succeeds, less any release. */
#define atomic_compare_exchange_strong_explicit(at, expected, value, order, on_failure)            \
    model_swap(at, sizeof *(at), expected, value, order, MODEL_HERE)

#define MODEL_MODIFY(at, change, operand, order)                                                   \
    ((__typeof__(*(at)))model_modify(at, sizeof *(at), change, operand, order, MODEL_HERE))
#define atomic_fetch_add_explicit(at, value, order) MODEL_MODIFY(at, MODEL_ADD, value, order)
#define atomic_fetch_or_explicit(at, value, order) MODEL_MODIFY(at, MODEL_OR, value, order)
#define atomic_fetch_and_explicit(at, value, order) MODEL_MODIFY(at, MODEL_AND, value, order)
#define atomic_exchange_explicit(at, value, order) MODEL_MODIFY(at, MODEL_EXCHANGE, value, order)

#define atomic_load(at) atomic_load_explicit(at, memory_order_seq_cst)
#define atomic_store(at, value) atomic_store_explicit(at, value, memory_order_seq_cst)
#define atomic_fetch_add(at, value) atomic_fetch_add_explicit(at, value, memory_order_seq_cst)
#define atomic_fetch_or(at, value) atomic_fetch_or_explicit(at, value, memory_order_seq_cst)
#define atomic_fetch_and(at, value) atomic_fetch_and_explicit(at, value, memory_order_seq_cst)
#define atomic_exchange(at, value) atomic_exchange_explicit(at, value, memory_order_seq_cst)
#define atomic_compare_exchange_strong(at, expected, value)                                        \
    model_swap(at, sizeof *(at), expected, value, memory_order_seq_cst, MODEL_HERE)

/* For mutations.py. */
#define relaxed_load(at) atomic_load_explicit(at, memory_order_relaxed)
#define relaxed_store(at, value) atomic_store_explicit(at, value, memory_order_relaxed)
#define relaxed_or(at, value) atomic_fetch_or_explicit(at, value, memory_order_relaxed)
#define relaxed_swap(at, expected, value)                                                          \
    model_swap(at, sizeof *(at), expected, value, memory_order_relaxed, MODEL_HERE)

#endif
