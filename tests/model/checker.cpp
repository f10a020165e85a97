// Gives each atomic and buffer that C code touches a variable of relacy's, found by its address.
#include <algorithm>
#include <cstring>
#include <iostream>
#include <new>

#include "checker.h"

#include <relacy/relacy.hpp>
#undef new

namespace
{

// relacy replaces operator new, so nothing here allocates.
template <typename Value> class by_address
{
    enum { CAPACITY = 256 };
    const volatile void *addresses[CAPACITY];
    alignas(Value) char values[CAPACITY][sizeof(Value)];
    size_t count = 0;

  public:
    ~by_address()
    {
        while (count > 0)
            reinterpret_cast<Value *>(values[--count])->~Value();
    }
    Value *find(const volatile void *address)
    {
        const size_t index = std::find(addresses, addresses + count, address) - addresses;
        return index < count ? reinterpret_cast<Value *>(values[index]) : nullptr;
    }
    Value *add(const volatile void *address)
    {
        model_check(count < CAPACITY);
        addresses[count] = address;
        return new (values[count++]) Value();
    }
};

// This kind of atomic starts at 0 for all threads, so it holds the difference from `first`.
struct word {
    rl::generic_atomic<uint64_t, true> change;
    uint64_t first;
};

const scenario *current;
const void *frozen_start, *frozen_end;
struct execution;
execution *running;

struct execution : rl::test_suite<execution, MODEL_THREADS> {
    by_address<word> words;
    by_address<rl::var<bool>> buffers;
    rl::generic_atomic<uint64_t, true> fences;
    rl::semaphore<execution> wakeups[MODEL_THREADS];

    void before()
    {
        running = this;
        frozen_start = frozen_end = nullptr;
        for (auto &wakeup : wakeups)
            wakeup.init(false, 0, INT_MAX, $);
        current->prepare(current->variant);
    }
    void thread(unsigned index)
    {
        current->thread(index);
    }
    void after()
    {
        for (auto &wakeup : wakeups)
            wakeup.deinit($);
    }
};

rl::memory_order order_of(int order)
{
    static const rl::memory_order orders[] = {rl::mo_relaxed, rl::mo_consume, rl::mo_acquire,
                                              rl::mo_release, rl::mo_acq_rel, rl::mo_seq_cst};
    return orders[order];
}

uint64_t plain_value(const volatile void *object, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, const_cast<const void *>(object), size);
    return value;
}

word &word_at(const volatile void *object, size_t size)
{
    word *found = running->words.find(object);
    if (!found)
        (found = running->words.add(object))->first = plain_value(object, size);
    return *found;
}

} // namespace

uint64_t model_atomic(model_operation operation, const volatile void *object, size_t size,
                      uint64_t operand, int order, const char *site)
{
    const rl::debug_info where(site, "", 0);
    if (object >= frozen_start && object < frozen_end)
        return plain_value(object, size);
    word &at = word_at(object, size);
    switch (operation) {
    case MODEL_LOAD:
        // In C11 such a load sees all that was stored before an earlier fence. relacy lacks that.
        if (order == __ATOMIC_SEQ_CST)
            running->fences.load(rl::mo_seq_cst, where);
        return at.first + at.change.load(order_of(order), where);
    case MODEL_STORE:
        at.change.store(operand - at.first, order_of(order), where);
        return 0;
    case MODEL_EXCHANGE:
        return at.first + at.change.exchange(operand - at.first, order_of(order), where);
    default:
        return at.first + at.change.fetch_add(operand, order_of(order), where);
    }
}

bool model_compare_exchange(const volatile void *object, size_t size, void *expected,
                            uint64_t desired, int order, const char *site)
{
    word &at = word_at(object, size);
    uint64_t found = plain_value(expected, size) - at.first;
    const bool swapped = at.change.compare_exchange_strong(found, desired - at.first,
                                                           order_of(order), {site, "", 0});
    found += at.first;
    memcpy(expected, &found, size);
    return swapped;
}

void model_fence(int order, const char *site)
{
    if (order == __ATOMIC_SEQ_CST)
        running->fences.fetch_add(1, rl::mo_seq_cst, {site, "", 0});
    else if (order != __ATOMIC_RELAXED)
        rl::atomic_thread_fence(order_of(order), {site, "", 0});
}

void model_write(const void *buffer)
{
    rl::var<bool> *const found = running->buffers.find(buffer);
    (*(found ? found : running->buffers.add(buffer)))($) = true;
}

void model_read(const void *buffer)
{
    if (rl::var<bool> *const found = running->buffers.find(buffer))
        (*found)($).load();
}

void model_freeze(const void *start, const void *end)
{
    frozen_start = start;
    frozen_end = end;
}

void model_sleep(unsigned thread)
{
    running->wakeups[thread].wait(false, false, $);
}

void model_wake(unsigned thread)
{
    unsigned before;
    running->wakeups[thread].post(1, before, $);
}

void model_check(bool holds)
{
    RL_ASSERT(holds);
}

bool model_passes(const scenario *scenario, unsigned schedules, bool explain)
{
    std::ostream nowhere(nullptr);
    rl::test_params parameters;
    parameters.iteration_count = schedules;
    parameters.execution_depth_limit = 20000;
    parameters.progress_stream = &nowhere;
    parameters.output_stream = explain ? &std::cerr : &nowhere;
    current = scenario;
    return rl::simulate<execution>(parameters);
}
