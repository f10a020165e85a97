/* Included before all else, so that weft's own source does its atomics and copies in the model. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "checker.h"

/* Returns the order to use. A site is named like "ring_put: store header". */
int order_at(const char *file, const char *function, const char *access, int order);
void *copy_in_model(void *to, const void *from, size_t length);

#define ORDER(verb, object, order) order_at(__FILE__, __func__, verb " " #object, order)
#define VALUE_TYPE(object) __typeof__((void)0, *(object))
#define ATOMIC(operation, verb, object, operand, order)                                            \
    model_atomic(operation, object, sizeof *(object), (uint64_t)(operand),                         \
                 ORDER(verb, object, order), __func__)

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange_explicit
#undef atomic_load
#undef atomic_store
#undef atomic_exchange
#undef atomic_fetch_add
#undef atomic_fetch_sub
#undef atomic_compare_exchange_strong
#undef atomic_compare_exchange_weak
#undef atomic_thread_fence

#define atomic_load_explicit(object, order)                                                        \
    ((VALUE_TYPE(object))ATOMIC(MODEL_LOAD, "load", object, 0, order))
#define atomic_store_explicit(object, value, order)                                                \
    ATOMIC(MODEL_STORE, "store", object, value, order)
#define atomic_exchange_explicit(object, value, order)                                             \
    ((VALUE_TYPE(object))ATOMIC(MODEL_EXCHANGE, "exchange", object, value, order))
#define atomic_load(object) atomic_load_explicit(object, memory_order_seq_cst)
#define atomic_store(object, value) atomic_store_explicit(object, value, memory_order_seq_cst)
#define atomic_exchange(object, value) atomic_exchange_explicit(object, value, memory_order_seq_cst)
#define atomic_fetch_add(object, value)                                                            \
    ATOMIC(MODEL_ADD, "add", object, value, memory_order_seq_cst)
#define atomic_fetch_sub(object, value) atomic_fetch_add(object, -(uint64_t)(value))
#define atomic_compare_exchange_strong(object, expected, desired)                                  \
    model_compare_exchange(object, sizeof *(object), expected, desired,                            \
                           ORDER("compare-exchange", object, memory_order_seq_cst), __func__)
#define atomic_compare_exchange_weak atomic_compare_exchange_strong
#define atomic_thread_fence(order)                                                                 \
    model_fence(order_at(__FILE__, __func__, "fence", order), __func__)
#define memcpy copy_in_model
