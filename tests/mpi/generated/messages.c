/* Two messages, by each way to send and each way to receive. Persistent requests are restarted. */
#include "messages.h"

#include <stdlib.h>

enum { SEND = FIRST_MESSAGE_DIMENSION, RECEIVE, MATCH, ROOM, ARRIVAL, CANCEL, DATATYPES };
enum { ROUNDS = 2 };

enum mode { STANDARD, BUFFERED, SYNCHRONOUS, READY };
enum form { BLOCKING, NONBLOCKING, PERSISTENT, REQUEST_FREED };
static const struct send {
    const char *name;
    enum mode mode;
    enum form form;
    int (*blocking)(const void *, int, MPI_Datatype, int, int, MPI_Comm);
    int (*requesting)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
} sends[] = {
    {"send", STANDARD, BLOCKING, MPI_Send},
    {"bsend", BUFFERED, BLOCKING, MPI_Bsend},
    {"ssend", SYNCHRONOUS, BLOCKING, MPI_Ssend},
    {"rsend", READY, BLOCKING, MPI_Rsend},
    {"isend", STANDARD, NONBLOCKING, NULL, MPI_Isend},
    {"ibsend", BUFFERED, NONBLOCKING, NULL, MPI_Ibsend},
    {"issend", SYNCHRONOUS, NONBLOCKING, NULL, MPI_Issend},
    {"irsend", READY, NONBLOCKING, NULL, MPI_Irsend},
    {"send_init", STANDARD, PERSISTENT, NULL, MPI_Send_init},
    {"bsend_init", BUFFERED, PERSISTENT, NULL, MPI_Bsend_init},
    {"ssend_init", SYNCHRONOUS, PERSISTENT, NULL, MPI_Ssend_init},
    {"rsend_init", READY, PERSISTENT, NULL, MPI_Rsend_init},
    {"isend_freed", STANDARD, REQUEST_FREED, NULL, MPI_Isend},
    {"issend_freed", SYNCHRONOUS, REQUEST_FREED, NULL, MPI_Issend},
    {NULL},
};

/* The first two can be posted before the message is sent. */
enum receive { IRECV, RECV_INIT, RECV, PROBE, IPROBE, MRECV, IMRECV };
static const char *const receives[] = {"irecv",  "recv_init", "recv",   "probe",
                                       "iprobe", "mrecv",     "imrecv", NULL};
enum { EXPECTED, UNEXPECTED };
static const char *const arrivals[] = {"expected", "unexpected", NULL};
/* An early cancel comes before the send and must succeed. A late one may go either way. */
enum { NO_CANCEL, EARLY, LATE };
static const char *const cancels[] = {"no", "early", "late", NULL};
enum { KEPT, FREED };
static const char *const datatypes[] = {"kept", "freed", NULL};

static const struct dimension dimensions[] = {
    MESSAGE_DIMENSIONS,           DIMENSION("send", sends),          DIMENSION("receive", receives),
    DIMENSION("match", matches),  DIMENSION("room", rooms),          DIMENSION("arrival", arrivals),
    DIMENSION("cancel", cancels), DIMENSION("datatypes", datatypes), {NULL},
};

static bool constrain(int *choice)
{
    const struct send *const send = &sends[choice[SEND]];
    const bool posted_first = choice[ARRIVAL] == EXPECTED && choice[RECEIVE] <= RECV_INIT;
    const bool may_block = send->form == BLOCKING && send->mode != BUFFERED;
    const bool also_receives = choice[ROUTE] == TO_SELF || choice[ROUTE] == RING;
    if (choice[RECEIVE] > RECV_INIT || (choice[CANCEL] == LATE && choice[ARRIVAL] == EXPECTED))
        choice[CANCEL] = NO_CANCEL;
    return constrain_transfer(choice, choice[ROOM]) &&
           (posted_first || (send->mode != READY && !(may_block && also_receives)));
}

struct exchange {
    const int *choice;
    const struct send *send;
    struct transfer transfer;
    MPI_Request sending, receiving;
    MPI_Status status;
    int error;
};

#define OUT(t) (t)->out.address, (t)->out.count, (t)->out.type, (t)->destination, TAG, (t)->comm
#define IN(t) (t)->in.address, (t)->in.count, (t)->in.type
#define ASKED(t) (t)->asked_source, (t)->asked_tag, (t)->comm

static void free_type_if_last(const struct exchange *exchange, struct buffer *buffer, bool last)
{
    if (exchange->choice[DATATYPES] == FREED && last)
        free_type(buffer);
}

static void start_send(struct exchange *exchange, int round)
{
    struct transfer *const transfer = &exchange->transfer;
    const struct send *const send = exchange->send;
    fill_message(transfer, round);
    if (send->form == BLOCKING)
        CALL(send->blocking(OUT(transfer)));
    else if (send->form != PERSISTENT || round == 0)
        CALL(send->requesting(OUT(transfer), &exchange->sending));
    free_type_if_last(exchange, &transfer->out, send->form == PERSISTENT || round == ROUNDS - 1);
    if (send->form == PERSISTENT)
        CALL(MPI_Start(&exchange->sending));
    if (send->form == REQUEST_FREED)
        CALL(MPI_Request_free(&exchange->sending));
}

/* Then overwrites the buffer, as a program may. */
static void finish_send(struct exchange *exchange)
{
    CALL(MPI_Wait(&exchange->sending, MPI_STATUS_IGNORE));
    check_buffer(&exchange->transfer.out, "the send's");
    scramble_buffer(&exchange->transfer.out, 1);
}

static void post_receive(struct exchange *exchange)
{
    if (exchange->choice[RECEIVE] == RECV_INIT)
        CALL(MPI_Start(&exchange->receiving));
    else
        CALL(MPI_Irecv(IN(&exchange->transfer), ASKED(&exchange->transfer), &exchange->receiving));
}

static bool cancel_receive(struct exchange *exchange)
{
    int cancelled = false;
    post_receive(exchange);
    CALL(MPI_Cancel(&exchange->receiving));
    exchange->error = MPI_Wait(&exchange->receiving, &exchange->status);
    if (exchange->error == MPI_SUCCESS)
        CALL(MPI_Test_cancelled(&exchange->status, &cancelled));
    return cancelled;
}

static void poll_for_message(struct exchange *exchange, MPI_Message *message)
{
    const struct transfer *const transfer = &exchange->transfer;
    MPI_Status status;
    for (int found = false; !found;)
        if (!CALL(message ? MPI_Improbe(ASKED(transfer), &found, message, &status)
                          : MPI_Iprobe(ASKED(transfer), &found, &status)))
            return;
    check_envelope(transfer, &status, true);
}

static void receive_after_probe(struct exchange *exchange, bool last)
{
    struct transfer *const transfer = &exchange->transfer;
    const enum receive receive = exchange->choice[RECEIVE];
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    if (receive == IPROBE || receive == IMRECV)
        poll_for_message(exchange, receive == IMRECV ? &message : NULL);
    else if (receive == PROBE ? CALL(MPI_Probe(ASKED(transfer), &status))
                              : CALL(MPI_Mprobe(ASKED(transfer), &message, &status)))
        check_envelope(transfer, &status, true);
    if (receive == MRECV) {
        exchange->error = MPI_Mrecv(IN(transfer), &message, &exchange->status);
    } else if (receive == IMRECV) {
        exchange->error = MPI_Imrecv(IN(transfer), &message, &exchange->receiving);
        free_type_if_last(exchange, &transfer->in, last);
        if (exchange->error == MPI_SUCCESS)
            exchange->error = MPI_Wait(&exchange->receiving, &exchange->status);
    } else {
        exchange->error =
            MPI_Recv(IN(transfer), transfer->source, TAG, transfer->comm, &exchange->status);
    }
}

static void finish_receive(struct exchange *exchange, int round)
{
    struct transfer *const transfer = &exchange->transfer;
    const int *const choice = exchange->choice;
    if (choice[ARRIVAL] == UNEXPECTED)
        poll_for_message(exchange, NULL);
    if (choice[RECEIVE] == RECV) {
        exchange->error = MPI_Recv(IN(transfer), ASKED(transfer), &exchange->status);
    } else if (choice[RECEIVE] > RECV) {
        receive_after_probe(exchange, round == ROUNDS - 1);
    } else if (choice[CANCEL] != LATE || cancel_receive(exchange)) {
        if (choice[ARRIVAL] == UNEXPECTED)
            post_receive(exchange);
        free_type_if_last(exchange, &transfer->in, round == ROUNDS - 1);
        exchange->error = MPI_Wait(&exchange->receiving, &exchange->status);
    }
    check_message(transfer, round, exchange->error, &exchange->status);
}

static void prepare_receive(struct exchange *exchange, int round)
{
    struct transfer *const transfer = &exchange->transfer;
    const int *const choice = exchange->choice;
    scramble_buffer(&transfer->in, 0);
    /* Open MPI frees a persistent request that has failed. */
    if (choice[RECEIVE] == RECV_INIT && exchange->receiving == MPI_REQUEST_NULL)
        CALL(MPI_Recv_init(IN(transfer), ASKED(transfer), &exchange->receiving));
    if (choice[CANCEL] == EARLY && round == 0) {
        EXPECT(cancel_receive(exchange));
        check_buffer(&transfer->in, "the cancelled receive's");
    }
    if (choice[ARRIVAL] == EXPECTED && choice[RECEIVE] <= RECV_INIT)
        post_receive(exchange);
}

/* Buffered sends complete with no receive, so all of them go before the first. */
static void send_ahead(struct exchange *exchange)
{
    for (int round = 0; round < ROUNDS; round++) {
        start_send(exchange, round);
        finish_send(exchange);
    }
}

static void run_round(struct exchange *exchange, int round)
{
    const struct send *const send = exchange->send;
    const bool unexpected = exchange->choice[ARRIVAL] == UNEXPECTED;
    const bool ahead = unexpected && send->mode == BUFFERED;
    const bool must_wait = unexpected && send->mode == SYNCHRONOUS &&
                           (send->form == NONBLOCKING || send->form == PERSISTENT);
    const bool is_sender = exchange->transfer.destination != NOBODY;
    const bool is_receiver = exchange->transfer.source != NOBODY;
    if (is_receiver)
        prepare_receive(exchange, round);
    barrier();
    if (is_sender && !ahead)
        start_send(exchange, round);
    if (is_sender && ahead && round == 0)
        send_ahead(exchange);
    if (ahead || must_wait)
        barrier();
    if (must_wait) {
        int done = false;
        if (is_sender)
            CALL(MPI_Test(&exchange->sending, &done, MPI_STATUS_IGNORE));
        if (done)
            wrong("a synchronous send completed before its receive was posted");
        barrier();
    }
    if (is_receiver)
        finish_receive(exchange, round);
    if (send->form == REQUEST_FREED) /* only the receiver can tell that the buffer is free */
        barrier();
    if (is_sender && !ahead)
        finish_send(exchange);
}

static void run(const int *choice)
{
    struct exchange exchange = {choice, &sends[choice[SEND]],
                                open_transfer(choice, choice[MATCH], choice[ROOM]),
                                MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    const struct buffer *const out = &exchange.transfer.out;
    void *space = NULL;
    int length = 0;
    if (exchange.send->mode == BUFFERED) {
        CALL(MPI_Pack_size(out->count, out->type, exchange.transfer.comm, &length));
        length = ROUNDS * (length + MPI_BSEND_OVERHEAD);
        space = allocate((size_t)length);
        CALL(MPI_Buffer_attach(space, length));
    }
    for (int round = 0; round < ROUNDS; round++)
        run_round(&exchange, round);
    if (exchange.sending != MPI_REQUEST_NULL)
        CALL(MPI_Request_free(&exchange.sending));
    if (exchange.receiving != MPI_REQUEST_NULL)
        CALL(MPI_Request_free(&exchange.receiving));
    if (space && CALL(MPI_Buffer_detach(&space, &length)))
        free(space);
    close_transfer(&exchange.transfer);
}

const struct family message_family = {"message", dimensions, constrain, run};
