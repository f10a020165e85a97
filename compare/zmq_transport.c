/* `weft bench rate`, `yardstick` and `rpc` over ZeroMQ, in place of bench/transport.c and
 * bench/rpc_transport.c. It has no tags, which is enough where messages are received in the order
 * that they were sent. */
#include "../bench/rpc.h"
#include "../tools/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zmq.h>

enum { RECEIVES_MAX = 1 << 16, RANKS_MAX = 1024 };

static void *context;
static void *measured; /* at ZMQ_ADDRESS: a PAIR, or for `rpc` a ROUTER or a DEALER */
static void *pairs[RANKS_MAX];
static void *buffers[RECEIVES_MAX];
static size_t started;
static const struct rpc_receiver *rpc_receiver;

/* A DEALER's routing id, which must not start with a zero. */
struct client_id {
    uint32_t ones, rank;
};

static void check(const struct bench *bench, bool succeeded)
{
    if (!succeeded)
        bench_fail(bench, BENCH_EXIT_ERROR, "%s", zmq_strerror(zmq_errno()));
}

static void set_option(const struct bench *bench, int name, const void *value, size_t size)
{
    check(bench, zmq_setsockopt(measured, name, value, size) == 0);
}

/* Both ends use the key pair that this secret gives. */
static void use_curve(const struct bench *bench, const char *secret)
{
    enum { KEY_TEXT = 41 };
    char public_key[KEY_TEXT];
    check(bench, strlen(secret) == KEY_TEXT - 1 && zmq_curve_public(public_key, secret) == 0);
    set_option(bench, ZMQ_CURVE_SECRETKEY, secret, KEY_TEXT);
    set_option(bench, ZMQ_CURVE_PUBLICKEY, public_key, KEY_TEXT);
    if (bench->rank == 0)
        set_option(bench, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int));
    else
        set_option(bench, ZMQ_CURVE_SERVERKEY, public_key, KEY_TEXT);
}

void bench_join(struct bench *bench, const struct benchmark *benchmark)
{
    const char *rank = getenv("WEFT_RANK"), *size = getenv("WEFT_SIZE");
    const char *address = getenv("ZMQ_ADDRESS"), *secret = getenv("ZMQ_CURVE_SECRET");
    const bool is_rpc = benchmark->measure == measure_rpc;
    if (!rank || !size || !address || !getenv("TMPDIR") ||
        (benchmark->measure != measure_stream && benchmark->measure != measure_yardstick &&
         !is_rpc))
        bench_fail(bench, BENCH_EXIT_USAGE,
                   "set WEFT_RANK, WEFT_SIZE, ZMQ_ADDRESS and TMPDIR, and run `rate`, `yardstick` "
                   "or `rpc`");
    bench->rank = (uint32_t)strtoul(rank, NULL, 10);
    bench->size = (uint32_t)parse_count("weft bench", "WEFT_SIZE", size, RANKS_MAX);

    const int unlimited = 0;
    context = zmq_ctx_new();
    measured = zmq_socket(context, !is_rpc ? ZMQ_PAIR : bench->rank == 0 ? ZMQ_ROUTER : ZMQ_DEALER);
    set_option(bench, ZMQ_SNDHWM, &unlimited, sizeof unlimited);
    set_option(bench, ZMQ_RCVHWM, &unlimited, sizeof unlimited);
    if (is_rpc)
        set_option(bench, ZMQ_ROUTING_ID, &(struct client_id){UINT32_MAX, bench->rank},
                   sizeof(struct client_id));
    else
        pairs[!bench->rank] = measured;
    if (secret)
        use_curve(bench, secret);
    check(bench, (bench->rank == 0 ? zmq_bind : zmq_connect)(measured, address) == 0);
}

void bench_leave(struct bench *bench)
{
    for (size_t i = 0; i < RANKS_MAX; i++)
        check(bench, !pairs[i] || pairs[i] == measured || zmq_close(pairs[i]) == 0);
    check(bench, zmq_close(measured) == 0 && zmq_ctx_term(context) == 0);
}

/* The barriers and sums around `rpc` use sockets in TMPDIR, which a lab's hosts share. */
static void *pair_with(const struct bench *bench, weft_peer peer)
{
    if (pairs[peer])
        return pairs[peer];
    char address[256];
    snprintf(address, sizeof address, "ipc://%s/pair-%u-%u", getenv("TMPDIR"),
             MIN(bench->rank, peer), MAX(bench->rank, peer));
    pairs[peer] = zmq_socket(context, ZMQ_PAIR);
    check(bench, (bench->rank < peer ? zmq_bind : zmq_connect)(pairs[peer], address) == 0);
    return pairs[peer];
}

void bench_send(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                const void *data, size_t size)
{
    (void)channel, (void)tag;
    check(bench, zmq_send(pair_with(bench, peer), data, size, 0) >= 0);
}

static void receive(const struct bench *bench, void *socket, void *buffer, size_t size)
{
    const int length = zmq_recv(socket, buffer, size, 0);
    check(bench, length >= 0);
    bench_expect(bench, (size_t)length == size, "the length of a message");
}

void bench_receive(const struct bench *bench, weft_peer peer, uint32_t channel, uint64_t tag,
                   void *buffer, size_t size)
{
    (void)channel, (void)tag;
    receive(bench, pair_with(bench, peer), buffer, size);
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
        receive(bench, measured, buffers[i], length);
    started = 0;
}

void rpc_set_receiver(const struct bench *bench, struct rpc_receiver *receiver)
{
    (void)bench;
    rpc_receiver = receiver;
}

/* The tag and the data share a frame, since each frame costs a box under CURVE. */
void rpc_send(const struct bench *bench, const struct rpc_message *message)
{
    const struct client_id id = {UINT32_MAX, message->peer};
    zmq_msg_t frame;
    check(bench, zmq_msg_init_size(&frame, sizeof message->tag + message->length) == 0);
    uint8_t *const bytes = zmq_msg_data(&frame);
    memcpy(bytes, &message->tag, sizeof message->tag);
    memcpy(bytes + sizeof message->tag, message->data, message->length);
    check(bench, bench->rank > 0 || zmq_send(measured, &id, sizeof id, ZMQ_SNDMORE) >= 0);
    check(bench, zmq_msg_send(&frame, measured, 0) >= 0);
}

void rpc_wait(const struct bench *bench)
{
    struct client_id id = {0};
    zmq_msg_t frame;
    uint64_t tag;
    if (bench->rank == 0)
        receive(bench, measured, &id, sizeof id);
    zmq_msg_init(&frame);
    check(bench, zmq_msg_recv(&frame, measured, 0) >= 0);
    bench_expect(bench, zmq_msg_size(&frame) >= sizeof tag, "the length of a message");
    const uint8_t *const bytes = zmq_msg_data(&frame);
    memcpy(&tag, bytes, sizeof tag);
    rpc_receiver->handle(
        rpc_receiver->state,
        &(struct rpc_message){id.rank, tag, bytes + sizeof tag, zmq_msg_size(&frame) - sizeof tag});
    zmq_msg_close(&frame);
}

struct link_kind bench_link_kind(const struct bench *bench, weft_peer peer)
{
    (void)peer;
    int mechanism;
    check(bench,
          zmq_getsockopt(measured, ZMQ_MECHANISM, &mechanism, &(size_t){sizeof mechanism}) == 0);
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
