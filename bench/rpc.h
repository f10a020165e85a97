/* The calls by which `rpc` moves requests and replies. rpc_transport.c has them for weft, and
 * compare/zmq_transport.c for ZeroMQ. */
#ifndef BENCH_RPC_H
#define BENCH_RPC_H

#include "bench.h"

struct rpc_message {
    weft_peer peer;
    uint64_t tag;
    const uint8_t *data;
    size_t length;
};

struct rpc_receiver {
    void (*handle)(void *state, const struct rpc_message *message);
    void *state;
};

/* From now on, any call that waits may pass messages to it. */
void rpc_set_receiver(const struct bench *bench, struct rpc_receiver *receiver);

/* Copies the message, and does not wait. It goes from a client to rank 0, or back. */
void rpc_send(const struct bench *bench, const struct rpc_message *message);

/* Waits until something has happened, which is usually that a message has been handled. */
void rpc_wait(const struct bench *bench);

#endif
