/* A key-value store that no client can hold up. SIGUSR1 prints its counters, and SIGTERM ends it.
 *   cc server.c -o kv-server $(pkg-config --cflags --libs weft libevent_core)
 *   (umask 077; weft keygen >kv.key)
 *   WEFT_KEY=$(cat kv.key) ./kv-server 7100 */
#include <event2/event.h>
#include <inttypes.h>
#include <search.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "protocol.h"

enum { STORE_MAX = 1 << 30 };

/* The store holds one reference, and each put or get another, until its event has come. */
struct value {
    char name[NAME_SIZE]; /* first, so that a name can be looked up as if it were a value */
    size_t references, length;
    uint8_t bytes[];
};

struct client {
    weft_peer peer;
    bool busy;           /* its value is on the way */
    struct event *timer; /* restarted by each request */
    LIST_ENTRY(client) node;
};

static weft_endpoint *endpoint;
static struct event_base *loop;
static void *store;
static size_t stored_bytes;
static LIST_HEAD(, client) clients;
static long client_count, clients_max = 1000;
static struct timeval patience = {.tv_sec = 30};
static bool stopping;

static int check(int status)
{
    if (status < 0) {
        fprintf(stderr, "kv-server: %s\n", weft_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

/* ---- Values ---- */

static int by_name(const void *a, const void *b)
{
    return strncmp(a, b, NAME_SIZE);
}

static struct value *value_new(const struct request *request)
{
    const size_t size = sizeof(struct value) + request->length;
    struct value *const value = stored_bytes + size <= STORE_MAX ? malloc(size) : NULL;
    if (value) {
        *value = (struct value){.references = 1, .length = request->length};
        memcpy(value->name, request->name, NAME_SIZE);
        stored_bytes += size;
    }
    return value;
}

static void value_release(struct value *value)
{
    if (--value->references > 0)
        return;
    stored_bytes -= sizeof *value + value->length;
    free(value);
}

static enum answer value_store(struct value *value)
{
    struct value **const place = tsearch(value, &store, by_name);
    if (!place)
        return ANSWER_NO_ROOM;
    if (*place != value)
        value_release(*place);
    *place = value;
    value->references++;
    return ANSWER_OK;
}

/* ---- Clients ---- */

static const char *admit(const weft_peer_report *newcomer, void *context)
{
    (void)newcomer, (void)context;
    return client_count < clients_max ? NULL : "too many clients";
}

static void close_if_drained(void)
{
    if (stopping && client_count == 0)
        check(weft_shutdown(endpoint, WEFT_SHUTDOWN_ALL));
}

/* `end` is weft_peer_remove or weft_peer_abort. After either, no event points to the client. */
static void client_end(struct client *client, int (*end)(weft_endpoint *, weft_peer))
{
    check(end(endpoint, client->peer));
    LIST_REMOVE(client, node);
    event_free(client->timer);
    free(client);
    client_count--;
    close_if_drained();
}

static void client_drop(struct client *client, const char *why)
{
    fprintf(stderr, "kv-server: dropped client %" PRIu32 ": %s\n", client->peer, why);
    client_end(client, weft_peer_abort);
}

static void on_timeout(evutil_socket_t descriptor, short what, void *argument)
{
    (void)descriptor, (void)what;
    struct client *const client = argument;
    if (client->busy)
        client_drop(client, "its value is overdue");
    else
        client_end(client, weft_peer_remove);
}

/* A first request may be handled before WEFT_EVENT_PEER_JOINED is polled, so both come here.
 * Returns NULL if the peer has been removed. */
static struct client *client_of(const weft_event *event)
{
    if (event->peer_context)
        return event->peer_context;
    struct client *const client = calloc(1, sizeof *client);
    struct event *const timer = client ? evtimer_new(loop, on_timeout, client) : NULL;
    if (!timer || weft_peer_set_context(endpoint, event->peer, client) < 0) {
        weft_peer_remove(endpoint, event->peer);
        if (timer)
            event_free(timer);
        free(client);
        return NULL;
    }
    *client = (struct client){.peer = event->peer, .timer = timer};
    evtimer_add(timer, &patience);
    LIST_INSERT_HEAD(&clients, client, node);
    client_count++;
    return client;
}

/* ---- Requests ---- */

static void reply(struct client *client, enum answer answer, uint64_t length)
{
    weft_options options = WEFT_OPTIONS_INIT;
    options.flags = WEFT_IMMEDIATE;
    options.immediate = length;
    client->busy = false;
    /* WEFT_ERR_FULL means that it sends requests and takes no replies. */
    if (weft_isend(endpoint, client->peer, CHANNEL_REPLY, answer, NULL, 0, &options, NULL) < 0)
        client_drop(client, weft_last_error());
    else if (stopping)
        client_end(client, weft_peer_remove);
}

static void note_transfer(struct client *client, struct value *value, int status)
{
    client->busy = true;
    if (status < 0) {
        value_release(value);
        client_drop(client, weft_last_error());
    }
}

static void start_set(struct client *client, const struct request *request)
{
    struct value *const value = value_new(request);
    if (!value) {
        reply(client, ANSWER_NO_ROOM, 0);
        return;
    }
    note_transfer(client, value,
                  weft_get(endpoint, client->peer, request->region, 0, value->bytes, value->length,
                           NULL, value));
}

static void start_get(struct client *client, const struct request *request)
{
    struct value *const *const place = tfind(request->name, &store, by_name);
    if (!place) {
        reply(client, ANSWER_MISSING, 0);
        return;
    }
    struct value *const value = *place;
    value->references++;
    note_transfer(client, value,
                  weft_put(endpoint, client->peer, request->region, 0, value->bytes, value->length,
                           NULL, value));
}

static void on_request(weft_endpoint *unused, const weft_event *message, const void *data)
{
    (void)unused;
    const struct request *const request = data;
    struct client *const client = client_of(message);
    if (!client)
        return;
    evtimer_add(client->timer, &patience);
    if (client->busy || message->length != sizeof *request || request->length > VALUE_MAX)
        client_drop(client, "a bad request");
    else if (message->tag == COMMAND_SET)
        start_set(client, request);
    else if (message->tag == COMMAND_GET)
        start_get(client, request);
    else
        client_drop(client, "an unknown command");
}

/* Every put and get ends here, even if its client has been dropped. */
static void on_transferred(const weft_event *event)
{
    struct client *const client = event->peer_context;
    struct value *const value = event->context;
    if (client && event->status < 0)
        client_drop(client, event->explanation);
    else if (client)
        reply(client, event->kind == WEFT_EVENT_GET ? value_store(value) : ANSWER_OK,
              value->length);
    value_release(value);
}

/* ---- The event loop ---- */

/* Events are taken one at a time, since one may free the peer_context of the next. */
static void on_weft(evutil_socket_t descriptor, short what, void *argument)
{
    (void)descriptor, (void)what, (void)argument;
    for (weft_event event; check(weft_poll(endpoint, &event, 1, 0)) > 0;) {
        const bool gone = event.kind == WEFT_EVENT_PEER_LEFT || event.kind == WEFT_EVENT_PEER_LOST;
        if (event.kind == WEFT_EVENT_PUT || event.kind == WEFT_EVENT_GET)
            on_transferred(&event);
        else if (event.kind == WEFT_EVENT_PEER_JOINED)
            client_of(&event);
        else if (gone && event.peer_context)
            client_end(event.peer_context, weft_peer_remove);
        else if (event.kind == WEFT_EVENT_CLOSED)
            event_base_loopbreak(loop);
    }
}

static void print_counters(void)
{
    weft_counts counts = WEFT_COUNTS_INIT;
    check(weft_counters(endpoint, WEFT_ANY_PEER, &counts));
    fprintf(stderr,
            "kv-server: clients=%" PRIu32 " transfers=%" PRIu64 " sent=%" PRIu64
            " received=%" PRIu64 " memory=%" PRIu64 " stored=%zu\n",
            counts.peers, counts.queued_operations, counts.bytes_sent, counts.bytes_received,
            counts.memory, stored_bytes);
}

/* Idle clients are told goodbye now, and the others after their replies. */
static void stop(void)
{
    check(weft_shutdown(endpoint, WEFT_SHUTDOWN_ACCEPTING));
    for (struct client *client = LIST_FIRST(&clients), *next; client; client = next) {
        next = LIST_NEXT(client, node);
        if (!client->busy)
            client_end(client, weft_peer_remove);
    }
    fprintf(stderr, "kv-server: stopping, with %ld busy\n", client_count);
    stopping = true;
    close_if_drained();
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    (void)what, (void)argument;
    if (number == SIGUSR1)
        print_counters();
    else if (!stopping)
        stop();
}

static void log_line(enum weft_log_level level, const char *line, void *stream)
{
    fprintf(stream, "kv-server: %s: %s\n", level == WEFT_LOG_WARN ? "warning" : "note", line);
}

static void run_loop(void)
{
    struct event *const events[] = {
        event_new(loop, check(weft_descriptor(endpoint)), EV_READ | EV_PERSIST, on_weft, NULL),
        evsignal_new(loop, SIGTERM, on_signal, NULL), evsignal_new(loop, SIGUSR1, on_signal, NULL),
        NULL};
    for (struct event *const *event = events; *event; event++)
        event_add(*event, NULL);
    fprintf(stderr, "kv-server: ready\n");
    event_base_dispatch(loop);
    for (struct event *const *event = events; *event; event++)
        event_free(*event);
}

static long positive(const char *text)
{
    char *end;
    const long number = strtol(text, &end, 10);
    return *end || number < 0 ? 0 : number;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 4 || !positive(argv[1]) ||
        (argc > 2 && !(clients_max = positive(argv[2]))) ||
        (argc > 3 && !(patience.tv_sec = positive(argv[3])))) {
        fprintf(stderr, "usage: kv-server PORT [CLIENTS_MAX [PATIENCE_SECONDS]]\n");
        return 2;
    }
    char settings[96];
    snprintf(settings, sizeof settings, "ports=%ld keeper=off max_queued=1M max_active=64K",
             positive(argv[1]));
    weft_set_logger(log_line, stderr);
    check(weft_open(settings, &endpoint));
    check(weft_set_acceptor(endpoint, admit, NULL));
    check(weft_set_handler(endpoint, CHANNEL_REQUEST, on_request, NULL));
    loop = event_base_new();
    run_loop();
    event_base_free(loop);
    if (weft_close(endpoint) < 0) /* a client has not taken its last reply */
        fprintf(stderr, "kv-server: %s\n", weft_last_error());
    return 0;
}
