/* weft inside somebody else's process: descriptors, signals, forks and output. */
#include "cases.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

enum { DESCRIPTORS = 256 };

/* Both ranks open `ep` and join, so that the whole of setting up happens under test. */
static void open_and_join(unsigned port)
{
    ep = open_endpoint("rank=%u size=2 key=a-key-for-this-test rendezvous=127.0.0.1:%u", me, port);
    CHECK_OK(weft_join(ep, &(weft_job)WEFT_JOB_INIT));
    CHECK(weft_descriptor(ep) >= 0);
}

static void exchange(size_t rounds)
{
    for (size_t round = 0; round < rounds; round++) {
        size_t length = round % 10 ? round : 4 * MIB;
        struct op *send = start_send(other, 0, round, length, NULL);
        recv_checked(other, 0, round, length);
        finish_send(send);
    }
    meet_polling();
}

static void descriptors_0_to_1100_may_be_taken(void)
{
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = 2048;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (int taken = 0; taken < 1100;) {
        taken = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
        CHECK(taken >= 0);
    }
    open_and_join(share_ports(1));
    CHECK(weft_descriptor(ep) > 1100);
    exchange(10);
}

static void descriptors_close_on_exec_and_none_outlives_the_endpoint(void)
{
    int before[DESCRIPTORS];
    int opened = 0;
    unsigned port = share_ports(1);
    for (int i = 0; i < DESCRIPTORS; i++)
        before[i] = fcntl(i, F_GETFD);
    open_and_join(port);
    exchange(10);
    for (int i = 0; i < DESCRIPTORS; i++) {
        int flags = fcntl(i, F_GETFD);
        opened += flags != before[i];
        CHECK(flags == before[i] || flags == FD_CLOEXEC);
    }
    CHECK(opened > 0);
    meet();
    close_early();
    for (int i = 0; i < DESCRIPTORS; i++)
        CHECK_EQ(fcntl(i, F_GETFD), before[i]);
}

static void check_stdio_is_closed(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        const int flags = fcntl(stream, F_GETFL);
        CHECK(flags == -1 || flags == O_PATH); /* another thread may be making a descriptor */
    }
}

static void closed_standard_streams_stay_closed(void)
{
    const unsigned port = share_ports(1);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        close(stream);
    open_and_join(port);
    exchange(10);
    check_stdio_is_closed();
    meet();
    close_early();
    CHECK_EQ(open("/dev/null", O_RDONLY), STDIN_FILENO);
}

static void standard_streams_closed_later_are_not_taken_by_links(void)
{
    open_and_join(share_ports(1));
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        close(stream);
    meet();
    exchange(10);
    check_stdio_is_closed();
}

static atomic_int ticks;

static void tick(int number)
{
    (void)number;
    ticks++;
}

static void a_profilers_timer_causes_no_error(void)
{
    timer_t timer;
    struct itimerspec often = {{0, 200000}, {0, 200000}};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF};
    unsigned port = share_ports(1);
    CHECK_EQ(sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick}, NULL), 0); /* no restart */
    CHECK_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    CHECK_EQ(timer_settime(timer, 0, &often, NULL), 0);

    open_and_join(port);
    exchange(50);
    /* A call that sleeps goes back to sleep after each signal. */
    weft_event found;
    int before = ticks;
    int64_t start = now_ms();
    CHECK_EQ(weft_probe(ep, other, 0, 1, NULL, 50, &found), 0);
    CHECK_LE(49, now_ms() - start);
    CHECK(ticks > before);
    meet();
    close_early();
    CHECK_EQ(timer_delete(timer), 0);
}

struct signal_state {
    struct sigaction actions[NSIG];
    sigset_t blocked, pending;
};

static struct signal_state *signals_now(struct signal_state *state)
{
    memset(state, 0, sizeof *state);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &state->actions[number]);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, NULL, &state->blocked), 0);
    CHECK_EQ(sigpending(&state->pending), 0);
    return state;
}

static void check_signals_are_as(const struct signal_state *before)
{
    static struct signal_state now;
    signals_now(&now);
    for (int number = 1; number < NSIG; number++) {
        CHECK(now.actions[number].sa_handler == before->actions[number].sa_handler);
        CHECK_EQ(sigismember(&now.blocked, number), sigismember(&before->blocked, number));
        CHECK_EQ(sigismember(&now.pending, number), sigismember(&before->pending, number));
    }
}

static void signals_are_left_as_they_were(void)
{
    static struct signal_state before;
    signals_now(&before);
    open_and_join(share_ports(1));
    exchange(10);
    check_signals_are_as(&before);

    /* Unless the progress thread blocks it too, this one goes there and ends the process. */
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &set, NULL), 0);
    CHECK_EQ(kill(getpid(), SIGUSR2), 0);
    exchange(1);
    CHECK_EQ(sigtimedwait(&set, NULL, &(struct timespec){0}), SIGUSR2);
    CHECK_EQ(pthread_sigmask(SIG_UNBLOCK, &set, NULL), 0);
    close_early();
    check_signals_are_as(&before);
}

/* The dead peer's kernel answers the first write with a reset, and the next write gets EPIPE. With
 * no progress thread and no poll in between, weft has no other way to learn of the death first. */
static void write_to_the_dead(size_t length)
{
    static struct signal_state before;
    static uint8_t memory[4 * MIB];
    struct op *ops[4];
    weft_key key;
    signals_now(&before);
    CHECK_OK(weft_register(ep, memory, sizeof memory, WEFT_ACCESS_PUT, NULL, &key));
    tell_number(other, key);
    key = hear_number(other);
    exchange_with(other);
    meet_polling();
    poll_for(10);
    if (me == 1)
        die();
    await_death(1);
    for (size_t i = 0; i < COUNT(ops); i++) {
        ops[i] = op_new();
        CHECK_OK(weft_put(ep, 1, key, 0, memory, length, NULL, ops[i]));
    }
    for (size_t i = 0; i < COUNT(ops); i++)
        finish_lost(ops[i], 1);
    check_signals_are_as(&before);
}

static void copying_to_a_dead_peer_raises_no_sigpipe(void)
{
    write_to_the_dead(8);
}

static void a_zero_copy_send_to_a_dead_peer_raises_no_sigpipe(void)
{
    write_to_the_dead(4 * MIB);
}

static unsigned count_descriptors(void)
{
    unsigned count = 0;
    for (int i = 0; i < DESCRIPTORS; i++)
        count += fcntl(i, F_GETFD) >= 0;
    return count;
}

static void a_forked_child_keeps_no_descriptor_and_disturbs_nothing(void)
{
    int status;
    unsigned port = share_ports(1), before = count_descriptors();
    open_and_join(port);
    exchange(10);
    CHECK(count_descriptors() > before);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK_EQ(count_descriptors(), before);
        CHECK_STATUS(weft_send(ep, other, 0, 1, "x", 1), WEFT_ERR_STATE);
        CHECK_OK(weft_close(ep));
        _exit(0);
    }
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
    exchange(10);
}

static void a_forked_child_does_not_hide_its_parents_death(void)
{
    exchange(1);
    if (me == 1) {
        hear(0);
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0)
            outlive_rank();
        tell_number(0, (uint64_t)child);
        die();
    }
    char path[64];
    char target[256];
    struct op *receive = start_recv(1, 0, 1, 8, NULL);
    tell(1, "fork");
    (void)snprintf(path, sizeof path, "/proc/%" PRIu64 "/exe", hear_number(1));
    finish_lost(receive, 1);
    CHECK(readlink(path, target, sizeof target) > 0); /* the child lives, and not as a zombie */
}

static void nothing_is_printed_on_success(void)
{
    unsigned port = share_ports(1);
    CHECK_EQ(unsetenv("WEFT_LOG"), 0);
    int saved = dup(STDERR_FILENO);
    int capture = memfd_create("output", MFD_CLOEXEC);
    CHECK(saved >= 0 && capture >= 0);
    CHECK(dup2(capture, STDOUT_FILENO) >= 0 && dup2(capture, STDERR_FILENO) >= 0);
    open_and_join(port);
    exchange(10);
    close_early();
    (void)fflush(NULL);
    CHECK(dup2(saved, STDERR_FILENO) >= 0);

    char printed[1024] = "";
    if (pread(capture, printed, sizeof printed - 1, 0) != 0)
        FAIL("weft printed: %s", printed);
}

static void endpoints_in_one_process_leave_each_other_alone(void)
{
    weft_endpoint *endpoints[5];
    for (size_t i = 0; i < COUNT(endpoints); i++)
        endpoints[i] = open_endpoint("eager_limit=%zuKiB", i + 1);
    /* Those that remain go on talking, whichever were closed before. */
    for (size_t first = 0; first < COUNT(endpoints); first++) {
        CHECK_EQ(size_setting(endpoints[first], "eager_limit"), (first + 1) * KIB);
        for (size_t from = first; from < COUNT(endpoints); from++)
            for (size_t to = first; to < COUNT(endpoints); to++)
                if (from != to)
                    deliver(endpoints[from], add_endpoint(endpoints[from], endpoints[to]),
                            endpoints[to]);
        CHECK_OK(weft_close(endpoints[first]));
    }
}

static void exit_at_once(int signal)
{
    (void)signal;
    exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): as programs do all the same */
}

/* A short message is copied under the endpoint's lock, so a bad buffer raises its signal there. */
static void an_exit_from_a_signal_handler_inside_a_call_does_not_hang(void)
{
    exchange_with(other);
    if (me == 0) {
        take_event(WEFT_EVENT_PEER_LOST, 1);
        return;
    }
    void *const bad = mmap(NULL, 100, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(bad != MAP_FAILED && signal(SIGSEGV, exit_at_once) != SIG_ERR);
    weft_send(ep, 0, 0, 1, bad, 100);
    FAIL("no signal was raised");
}

const struct test_case embedding_cases[] = {
    CASE(an_exit_from_a_signal_handler_inside_a_call_does_not_hang, 2, CASE_MORTAL,
         "log=off close_timeout=1h refusal_timeout=100ms"),
    CASE(descriptors_0_to_1100_may_be_taken, 2, CASE_BARE),
    CASE(descriptors_close_on_exec_and_none_outlives_the_endpoint, 2, CASE_BARE),
    CASE(closed_standard_streams_stay_closed, 2, CASE_BARE),
    CASE(standard_streams_closed_later_are_not_taken_by_links, 2, CASE_BARE),
    CASE(a_profilers_timer_causes_no_error, 2, CASE_BARE),
    CASE(signals_are_left_as_they_were, 2, CASE_BARE),
    CASE(copying_to_a_dead_peer_raises_no_sigpipe, 2, CASE_MORTAL, "keeper=off batch=off log=off"),
    CASE(a_zero_copy_send_to_a_dead_peer_raises_no_sigpipe, 2, CASE_MORTAL,
         "keeper=off batch=off log=off"),
    CASE(a_forked_child_keeps_no_descriptor_and_disturbs_nothing, 2, CASE_BARE),
    CASE(a_forked_child_does_not_hide_its_parents_death, 2, CASE_MORTAL, "log=off"),
    CASE(nothing_is_printed_on_success, 2, CASE_BARE),
    CASE(endpoints_in_one_process_leave_each_other_alone, 1, CASE_BARE),
    {0},
};
