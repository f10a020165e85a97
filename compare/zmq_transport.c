/* `weft bench rate` and `yardstick` over ZeroMQ, in place of bench/transport.c. It has two ranks
 * and no tags, which is enough where messages are received in the order that they were sent. */
#include "../bench/bench.h"
#include "../tools/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

enum { RECEIVES_MAX = 1 << 16 };

static void *context, *pair;
static void *buffers[RECEIVES_MAX];
static size_t started;

static void check(const struct bench *bench, bool succeeded)
{
    if (!succeeded)
        bench_fail(bench, BENCH_EXIT_ERROR, "%s", zmq_strerror(zmq_errno()));
}

/* Both ends use the key pair that this secret gives. */
static void use_curve(const struct bench *bench, const char *secret)
{
    enum { KEY_TEXT = 41 };
    char public_key[KEY_TEXT];
    check(bench, strlen(secret) == KEY_TEXT - 1 && zmq_curve_public(public_key, secret) == 0 &&
                     zmq_setsockopt(pair, ZMQ_CURVE_SECRETKEY, secret, KEY_TEXT) == 0 &&
                     zmq_setsockopt(pair, ZMQ_CURVE_PUBLICKEY, public_key, KEY_TEXT) == 0);
    check(bench, (bench->rank == 0
                      ? zmq_setsockopt(pair, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int))
                      : zmq_setsockopt(pair, ZMQ_CURVE_SERVERKEY, public_key, KEY_TEXT)) == 0);
}

void bench_join(struct bench *bench, const struct benchmark *benchmark)
{
    const char *rank = getenv("WEFT_RANK"), *address = getenv("ZMQ_ADDRESS");
    if (!rank || !address ||
        (benchmark->measure != measure_stream && benchmark->measure != measure_yardstick))
        bench_fail(bench, BENCH_EXIT_USAGE,
                   "set WEFT_RANK and ZMQ_ADDRESS, and run `rate` or `yardstick`");
    bench->rank = strcmp(rank, "0") != 0;
    bench->size = 2;

    const int unlimited = 0;
    context = zmq_ctx_new();
    pair = zmq_socket(context, ZMQ_PAIR);
    check(bench, pair && zmq_setsockopt(pair, ZMQ_SNDHWM, &unlimited, sizeof unlimited) == 0 &&
                     zmq_setsockopt(pair, ZMQ_RCVHWM, &unlimited, sizeof unlimited) == 0);
    const char *const secret = getenv("ZMQ_CURVE_SECRET");
    if (secret)
        use_curve(bench, secret);
    check(bench, (bench->rank == 0 ? zmq_bind : zmq_connect)(pair, address) == 0);
}

void bench_leave(struct bench *bench)
{
    check(bench, zmq_close(pair) == 0 && zmq_ctx_term(context) == 0);
}

void bench_send(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                const void *data, size_t size)
{
    (void)peer, (void)channel, (void)tag;
    check(bench, zmq_send(pair, data, size, 0) >= 0);
}

static void receive(const struct bench *bench, void *buffer, size_t size)
{
    const int length = zmq_recv(pair, buffer, size, 0);
    check(bench, length >= 0);
    bench_expect(bench, (size_t)length == size, "the length of a message");
}

void bench_receive(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                   void *buffer, size_t size)
{
    (void)peer, (void)channel, (void)tag;
    receive(bench, buffer, size);
}

void bench_start_send(const struct bench *bench, weft_peer peer, uint64_t tag, const void *data,
                      size_t size)
{
    bench_send(bench, peer, DATA_CHANNEL, tag, data, size);
}

void bench_start_receive(const struct bench *bench, weft_peer peer, uint64_t tag, void *buffer,
                         size_t size)
{
    (void)peer, (void)tag, (void)size;
    if (started == RECEIVES_MAX)
        bench_fail(bench, BENCH_EXIT_USAGE, "more than %d messages in flight", RECEIVES_MAX);
    buffers[started++] = buffer;
}

void bench_await(const struct bench *bench, size_t count, size_t length)
{
    (void)count;
    for (size_t i = 0; i < started; i++)
        receive(bench, buffers[i], length);
    started = 0;
}

struct link_kind bench_link_kind(const struct bench *bench, weft_peer peer)
{
    (void)peer;
    int mechanism;
    check(bench, zmq_getsockopt(pair, ZMQ_MECHANISM, &mechanism, &(size_t){sizeof mechanism}) == 0);
    return mechanism == ZMQ_CURVE ? (struct link_kind){"zeromq", "curve"}
                                  : (struct link_kind){"zeromq", "none"};
}

const char *bench_version(void)
{
    return "none";
}

int main(int argc, char **argv)
{
    return command_bench(argc, argv);
}
