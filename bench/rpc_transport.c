/* Requests and replies as active messages. */
#include "rpc.h"

static void on_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    const struct rpc_receiver *const receiver = message->context;
    receiver->handle(receiver->state,
                     &(struct rpc_message){message->peer, message->tag, data, message->length});
}

void rpc_set_receiver(const struct bench *bench, struct rpc_receiver *receiver)
{
    bench_check(bench, weft_set_handler(bench->endpoint, DATA_CHANNEL, on_message, receiver));
}

void rpc_send(const struct bench *bench, const struct rpc_message *message)
{
    static const weft_options quiet = {sizeof quiet, WEFT_QUIET};
    const struct iovec part = {(void *)message->data, message->length};
    bench_check(bench, weft_send_active(bench->endpoint, message->peer, DATA_CHANNEL, message->tag,
                                        &part, 1, &quiet, NULL));
}

void rpc_wait(const struct bench *bench)
{
    weft_event events[EVENT_BATCH];
    bench_expect(bench, bench_poll(bench, events, WEFT_FOREVER) == 0, "the number of completions");
}
