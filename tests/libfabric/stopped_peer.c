/* What waits for a receiver that acknowledges nothing, since its process is stopped. */
#include "pair.h"

#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INJECTS = 5000, INJECT_LENGTH = 1000, NAME_SIZE = 64 };

static struct fi_context one;
static pid_t child;
static int channel;
static fi_addr_t receiver;

/* The child reports by its status, and uses none of its parent's objects. */
static _Noreturn void receive_when_told(void)
{
    char name[NAME_SIZE];
    size_t lengths[2];
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    alarm(2 * PATIENCE_MS / 1000);
    a.ep = NULL;
    OK(fi_domain(fabric, info, &domain, NULL));
    OK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    side_open(&b);
    OK(fi_getname(&b.ep->fid, name, &(size_t){sizeof name}));
    assert_int_equal(write(channel, name, sizeof name), sizeof name);
    /* A count of messages, and their length. */
    while (read(channel, lengths, sizeof lengths) == sizeof lengths) {
        for (size_t i = 0; i < lengths[0]; i++) {
            memset(sink, 0, lengths[1]);
            OK(fi_recv(b.ep, sink, LARGE, NULL, FI_ADDR_UNSPEC, &one));
            assert_int_equal(expect(&b, &one, 0).len, lengths[1]);
            assert_memory_equal(sink, source, lengths[1]);
        }
    }
    _exit(0);
}

static void send_at(uint64_t level, size_t length)
{
    const struct iovec part = {source, length};
    OK(fi_sendmsg(a.ep, &(struct fi_msg){&part, NULL, 1, receiver, &one, 0},
                  level | FI_COMPLETION));
}

static void have_received(size_t count, size_t length)
{
    const size_t order[] = {count, length};
    assert_int_equal(write(channel, order, sizeof order), sizeof order);
}

/* The receiver is connected, and stopped. No endpoint's thread may run during the fork. */
static void start_receiver(void)
{
    char name[NAME_SIZE];
    int ends[2], status;
    side_close(&a);
    side_close(&b);
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    child = fork();
    channel = ends[child == 0];
    close(ends[child != 0]);
    if (child == 0)
        receive_when_told();
    assert_true(child > 0);
    setenv("WEFT_CLOSE_TIMEOUT", "10ms", 1);
    side_open(&a);
    unsetenv("WEFT_CLOSE_TIMEOUT");
    assert_int_equal(read(channel, name, sizeof name), sizeof name);
    assert_int_equal(fi_av_insert(av, name, 1, &receiver, 0, NULL), 1);
    send_at(FI_DELIVERY_COMPLETE, 0);
    expect(&a, &one, 0);
    have_received(1, 0);
    OK(kill(child, SIGSTOP));
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_true(WIFSTOPPED(status));
}

static int end_receiver(void)
{
    int status;
    close(channel);
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

TEST(only_inject_completion_does_without_an_acknowledgement)
{
    start_receiver();
    send_at(FI_INJECT_COMPLETE, 8);
    expect(&a, &one, 0);
    send_at(FI_TRANSMIT_COMPLETE, 8);
    send_at(FI_DELIVERY_COMPLETE, 8);
    expect_nothing(&a);
    OK(kill(child, SIGCONT));
    expect(&a, &one, 0);
    expect(&a, &one, 0);
    have_received(3, 8);
    OK(end_receiver());
}

static void *signal_later(void *number)
{
    usleep(200000);
    kill(child, *(const int *)number);
    return NULL;
}

/* The signal comes long after close_timeout. */
static void send_and_close(int number)
{
    pthread_t thread;
    start_receiver();
    send_at(0, LARGE);
    for (size_t i = 0; i < INJECTS; i++)
        OK(fi_inject(a.ep, source, INJECT_LENGTH, receiver));
    OK(pthread_create(&thread, NULL, signal_later, &number));
    side_close(&a);
    pthread_join(thread, NULL);
}

TEST(closing_waits_for_a_living_receiver_but_not_for_its_receives)
{
    send_and_close(SIGCONT);
    have_received(1, LARGE);
    have_received(INJECTS, INJECT_LENGTH);
    OK(end_receiver());
}

TEST(closing_ends_when_the_receiver_dies)
{
    capture_start();
    send_and_close(SIGKILL);
    assert_non_null(strstr(capture_end(), "closing gave up a send"));
    assert_int_equal(WTERMSIG(end_receiver()), SIGKILL);
}
