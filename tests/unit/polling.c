/* What a poll costs, which sources it serves, and when a wait gives up its CPU. */
#include "unit.h"

#include <sched.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { MESSAGES = 1000, PATIENCE_SECONDS = 30 };

/* Of this thread, so that progress threads do not count. */
static _Thread_local uint64_t clock_reads, descriptor_polls, polls_before_yield;

int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __real_epoll_wait(int epoll, struct epoll_event *events, int capacity, int timeout);
int __wrap_epoll_wait(int epoll, struct epoll_event *events, int capacity, int timeout);
int __wrap_sched_yield(void);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    clock_reads++;
    return __real_clock_gettime(clock, time);
}

int __wrap_epoll_wait(int epoll, struct epoll_event *events, int capacity, int timeout)
{
    descriptor_polls++;
    return __real_epoll_wait(epoll, events, capacity, timeout);
}

int __wrap_sched_yield(void)
{
    polls_before_yield = polls_before_yield ? polls_before_yield : descriptor_polls;
    return 0;
}

static weft_endpoint *open_with(const char *settings)
{
    weft_endpoint *endpoint;
    assert_int_equal(weft_open(settings, &endpoint), WEFT_OK);
    return endpoint;
}

static weft_peer add(weft_endpoint *endpoint, weft_endpoint *other)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    assert_int_equal(weft_address(other, address), WEFT_OK);
    assert_int_equal(weft_peer_add(endpoint, address, &peer), WEFT_OK);
    return peer;
}

/* Sends to peer 0. It never waits, so the receiver's providers are never armed. */
static void pass(weft_endpoint *from, weft_endpoint *to, uint64_t number)
{
    const time_t deadline = time(NULL) + PATIENCE_SECONDS;
    uint64_t received = ~number;
    weft_event event = {0};
    assert_int_equal(weft_irecv(to, WEFT_ANY_PEER, 0, 0, &received, 8, NULL, NULL), WEFT_OK);
    assert_int_equal(weft_isend(from, 0, 0, 0, &number, 8, NULL, NULL), WEFT_OK);
    while (event.kind != WEFT_EVENT_RECV) {
        assert_true(time(NULL) < deadline);
        assert_true(weft_poll(from, &event, 1, 0) >= 0 && weft_poll(to, &event, 1, 0) >= 0);
    }
    assert_int_equal(received, number);
}

static weft_endpoint *stream_to(weft_endpoint *receiver, const char *provider)
{
    char settings[64];
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    (void)snprintf(settings, sizeof settings, "providers=%s keeper=off close_timeout=1ms",
                   provider);
    weft_endpoint *const sender = open_with(settings);
    add(sender, receiver);
    for (uint64_t i = 0; i < MESSAGES; i++)
        pass(sender, receiver, i);
    assert_int_equal(weft_peer_info(sender, 0, &report), WEFT_OK);
    assert_string_equal(report.provider, provider);
    return sender;
}

TEST(polls_of_shared_memory_seldom_read_the_clock_or_a_descriptor)
{
    weft_endpoint *const receiver = open_with("providers=shm,tcp close_timeout=1ms");
    weft_endpoint *const sender = stream_to(receiver, "shm");
    clock_reads = descriptor_polls = 0;
    for (size_t i = 0; i < MESSAGES; i++)
        assert_true(weft_poll(receiver, NULL, 0, 0) >= 0);
    assert_true(clock_reads < MESSAGES / 10 && descriptor_polls < MESSAGES / 10);
    weft_close(sender);
    weft_close(receiver);
}

TEST(a_busy_source_hides_no_other)
{
    static const char *const providers[] = {"shm", "tcp", "tcp", "shm"};
    weft_endpoint *const receiver = open_with("providers=shm,tcp keeper=off close_timeout=1ms");
    weft_endpoint *senders[COUNT_OF(providers)];
    for (size_t i = 0; i < COUNT_OF(senders); i++)
        senders[i] = stream_to(receiver, providers[i]);
    for (size_t i = 0; i < COUNT_OF(senders) * MESSAGES; i++)
        pass(senders[i / MESSAGES], receiver, i);
    for (size_t i = 0; i < COUNT_OF(senders); i++)
        weft_close(senders[i]);
    weft_close(receiver);
}

TEST(the_first_poll_after_a_pause_looks_at_the_descriptors)
{
    weft_endpoint *const receiver = open_with("providers=shm,tcp keeper=off close_timeout=1ms");
    weft_endpoint *const sender = stream_to(receiver, "shm");
    for (int i = 0; i < 3; i++) {
        usleep(25000); /* longer than any tick of the coarse clock */
        descriptor_polls = 0;
        assert_true(weft_poll(receiver, NULL, 0, 0) >= 0);
        assert_true(descriptor_polls > 0);
    }
    weft_close(sender);
    weft_close(receiver);
}

static bool yields_at_once(int local_ranks)
{
    char number[16] = "";
    if (local_ranks > 0)
        (void)snprintf(number, sizeof number, "%d", local_ranks);
    assert_int_equal(setenv("OMPI_COMM_WORLD_LOCAL_SIZE", number, 1), 0);
    weft_endpoint *const endpoint = open_with("providers=tcp listen=off keeper=off spin=10s");
    descriptor_polls = polls_before_yield = 0;
    assert_int_equal(weft_poll(endpoint, NULL, 0, 200), 0);
    assert_int_equal(weft_close(endpoint), WEFT_OK);
    assert_true(polls_before_yield > 0);
    return polls_before_yield == 1;
}

TEST(a_wait_yields_at_once_only_with_more_ranks_than_cpus)
{
    cpu_set_t cpus, one = {0};
    assert_int_equal(sched_getaffinity(getppid(), sizeof cpus, &cpus), 0);
    assert_false(yields_at_once(0));
    assert_false(yields_at_once(CPU_COUNT(&cpus)));
    assert_true(yields_at_once(CPU_COUNT(&cpus) + 1));

    /* A rank that is bound to one CPU still counts those of its launcher. */
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_false(yields_at_once(CPU_COUNT(&cpus)));
    assert_true(yields_at_once(CPU_COUNT(&cpus) + 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(polls_of_shared_memory_seldom_read_the_clock_or_a_descriptor),
        cmocka_unit_test(a_busy_source_hides_no_other),
        cmocka_unit_test(the_first_poll_after_a_pause_looks_at_the_descriptors),
        cmocka_unit_test(a_wait_yields_at_once_only_with_more_ranks_than_cpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
