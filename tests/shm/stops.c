/* Peers that stop at the worst moment, which must hold up nobody else and lose nothing. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "defaults.h"
#include "harness.h"
#include "own_segment.h"

static void (*_Atomic before_doorbell)(void);
static atomic_uint doorbells;

/* In front of the C library's, by which the provider wakes a sleeper. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t send(int socket, const void *bytes, size_t length, int flags)
{
    void (*const before)(void) = atomic_exchange(&before_doorbell, NULL);
    if (before)
        before();
    doorbells++;
    return syscall(SYS_sendto, socket, bytes, length, flags, NULL, 0);
}

static void stall(void)
{
    tell(0, "stalled");
    hear(0);
}

/* Rank 0 is armed and makes no call, so that no timer of its own can stand in for the wake-up. */
static void sleep_through_a_stall(size_t length, bool fills)
{
    const struct segment *const segment = own_segment();
    struct op *const stalled = start_recv(1, 0, 1, length, NULL);
    hear(1);
    poll_events(0);
    CHECK(weft_descriptor(ep) >= 0);
    UNTIL(segment->asleep, poll_events(0));
    tell(1, "asleep");
    hear(1);
    CHECK(segment->asleep && cells_held(segment) > 0);
    CHECK_EQ(cells_held(segment) == CELLS, fills);
    tell(2, "send");
    CHECK_TEXT(hear(2), "woke you");
    recv_checked(2, 0, 2, 100);
    tell(1, "go on");
    finish_recv(stalled, 1, 1, length);
}

static void stall_before_waking(size_t length, bool fills)
{
    /* Of a long message, only the RTS goes before the next poll. */
    struct op *op = fills ? start_send(0, 0, 1, length, NULL) : NULL;
    tell(0, "ready");
    hear(0);
    before_doorbell = stall;
    if (!fills)
        op = start_send(0, 0, 1, length, NULL);
    finish_send(op);
}

static void wake_past_a_stalled_sender(size_t length, bool fills)
{
    for (uint32_t peer = 0; peer < ranks; peer++)
        if ((me == 0) != (peer == 0))
            exchange_with(peer);
    meet_polling();
    meet();
    if (me == 0) {
        sleep_through_a_stall(length, fills);
    } else if (me == 1) {
        stall_before_waking(length, fills);
    } else {
        hear(0);
        doorbells = 0;
        struct op *const op = start_send(0, 0, 2, 100, NULL);
        UNTIL(doorbells > 0, poll_events(1));
        tell(0, "woke you");
        finish_send(op);
    }
}

static void a_sender_that_stops_before_waking_leaves_that_to_the_next(void)
{
    wake_past_a_stalled_sender(100, false);
}

static void a_sender_that_fills_the_fifo_and_stops_does_so_too(void)
{
    wake_past_a_stalled_sender(MIB, true);
}

static bool is_stopped(pid_t pid)
{
    char text[256];
    (void)snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    FILE *const file = fopen(text, "re");
    CHECK(file && fgets(text, sizeof text, file));
    (void)fclose(file);
    return strstr(text, ") T ");
}

/* The sends overfill the FIFO, and the stop outlasts peer_timeout twice over. */
static void a_stopped_peer_is_not_lost(void)
{
    enum { CHANNELS = 12, LENGTH = 30000 };
    struct op *sends[CHANNELS];
    exchange_with(other);
    meet_polling();
    if (me == 1) {
        tell_number(0, (uint64_t)getpid());
        CHECK(raise(SIGSTOP) == 0);
        for (uint32_t i = 0; i < CHANNELS; i++)
            recv_checked(0, i, i, LENGTH);
        send_checked(0, 0, 1, MIB);
        return;
    }
    const pid_t stopped = (pid_t)hear_number(1);
    UNTIL(is_stopped(stopped), sleep_ms(1));
    struct op *const answer = start_recv(1, 0, 1, MIB, NULL);
    for (uint32_t i = 0; i < CHANNELS; i++)
        sends[i] = start_send(1, i, i, LENGTH, NULL);
    poll_for(2200);
    CHECK(!answer->done && !sends[CHANNELS - 1]->done);
    CHECK(kill(stopped, SIGCONT) == 0);
    for (uint32_t i = 0; i < CHANNELS; i++)
        finish_send(sends[i]);
    finish_recv(answer, 1, 1, MIB);
    CHECK_EQ(report_of(ep, 1).epoch, 1);
}

/* The stop outlasts connect_timeout, and several handshakes. */
static void a_peer_that_is_stopped_before_its_first_link_is_waited_for(void)
{
    if (me == 1) {
        tell_number(0, (uint64_t)getpid());
        CHECK(raise(SIGSTOP) == 0);
        recv_checked(0, 0, 1, MIB);
        return;
    }
    const pid_t stopped = (pid_t)hear_number(1);
    UNTIL(is_stopped(stopped), sleep_ms(1));
    shorten_default_connect_timeout(ep, 200);
    struct op *const send = start_send(1, 0, 1, MIB, NULL);
    poll_for(1000);
    CHECK(!send->done);
    CHECK(kill(stopped, SIGCONT) == 0);
    finish_send(send);
}

#define STEPPED "keeper=off spin=0 batch=off shm_single_copy=off"

const struct test_case stop_cases[] = {
    CASE(a_sender_that_stops_before_waking_leaves_that_to_the_next, 3, 0, STEPPED),
    CASE(a_sender_that_fills_the_fifo_and_stops_does_so_too, 3, 0, STEPPED),
    CASE(a_stopped_peer_is_not_lost, 2, 0, "peer_timeout=1s"),
    CASE(a_peer_that_is_stopped_before_its_first_link_is_waited_for, 2, 0, "log=off",
         {"keeper=off handshake_timeout=200ms"}),
    {0},
};
