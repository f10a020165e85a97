/* Joining streams by name, and the credit that bounds what waits in the gateway. A byte is credited
 * again only once its receiver has taken it, so a slow receiver stops its own senders alone. */
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "gateway.h"

enum { ENDS_MAX = 16384, WINDOW_MAX = 4 << 20 };

static int by_name(const void *left, const void *right)
{
    return memcmp(left, right, RELAY_NAME_SIZE);
}

static void *find(const void *key, void *const *tree, int (*compare)(const void *, const void *))
{
    void *const *const found = tfind(key, tree, compare);
    return found ? *found : NULL;
}

static void tell(const struct end *end, enum relay_kind kind, uint32_t value)
{
    client_send(end->client, &(struct relay_frame){end->number, kind, value}, NULL, 0);
}

/* ---- Credit ---- */

static void resize(struct end *end, uint32_t window)
{
    struct gateway *const gateway = end->client->gateway;
    gateway->wide_windows += (window > RELAY_BASE_WINDOW) - (end->window > RELAY_BASE_WINDOW);
    gateway->memory_used = gateway->memory_used + window - end->window;
    end->other->client->incoming = end->other->client->incoming + window - end->window;
    end->window = window;
}

/* A window that is over half used doubles with each round trip, up to an equal share of the memory.
 * One share is kept free for a new stream. A window above its share shrinks. */
static bool on_credit(struct end *sender, uint32_t taken)
{
    const struct gateway *const gateway = sender->client->gateway;
    const uint32_t before = sender->window;
    if (taken > before - sender->credit)
        return false;
    const uint64_t share = RELAY_BASE_WINDOW + gateway->memory / (gateway->wide_windows + 1);
    const uint64_t growth =
        sender->credit < before / 2 ? MIN(taken, gateway->memory - gateway->memory_used) : 0;
    const uint64_t wanted = MIN(before + growth, MIN(share, WINDOW_MAX));
    resize(sender, (uint32_t)MAX(wanted, before - taken));
    const uint32_t granted = taken + sender->window - before;
    sender->credit += granted;
    if (granted > 0)
        tell(sender, RELAY_CREDIT, granted);
    return true;
}

static bool on_yield(struct end *sender, uint32_t spare)
{
    if (spare > sender->credit || spare > sender->window - RELAY_BASE_WINDOW)
        return false;
    sender->credit -= spare;
    resize(sender, sender->window - spare);
    return true;
}

bool streams_on_data(void *self, uint64_t number, const uint8_t *bytes, size_t length)
{
    struct client *const client = self;
    struct end *const end = find(&number, &client->numbers, relay_by_number);
    if (!end || length > end->credit)
        return !end;
    end->credit -= (uint32_t)length;
    client->gateway->bytes += length;
    client_send(end->other->client, &(struct relay_frame){number, RELAY_DATA, (uint32_t)length},
                bytes, length);
    return true;
}

/* ---- Opening and closing ---- */

static struct end *add_end(struct client *client, uint64_t number)
{
    struct end *const end = client->end_count < ENDS_MAX ? malloc(sizeof *end) : NULL;
    if (!end)
        return NULL;
    *end = (struct end){number, client, .window = RELAY_BASE_WINDOW, .credit = RELAY_BASE_WINDOW};
    struct end *const *const placed = tsearch(end, &client->numbers, relay_by_number);
    if (!placed || *placed != end) {
        free(end);
        return NULL;
    }
    list_append(&client->ends, &end->node);
    client->end_count++;
    client->incoming += RELAY_BASE_WINDOW;
    return end;
}

static void remove_end(struct end *end)
{
    tdelete(end, &end->client->numbers, relay_by_number);
    list_remove(&end->node);
    end->client->end_count--;
    end->client->incoming -= RELAY_BASE_WINDOW;
    free(end);
}

static void close_stream(struct end *end, enum relay_end how)
{
    tell(end->other, RELAY_CLOSE, how);
    resize(end, RELAY_BASE_WINDOW);
    resize(end->other, RELAY_BASE_WINDOW);
    remove_end(end->other);
    remove_end(end);
}

static enum relay_end why_absent(const struct gateway *gateway, const uint8_t *name)
{
    for (size_t i = 0; i < MIN(gateway->ended_count, ENDED_NAMES); i++)
        if (by_name(gateway->ended[i], name) == 0)
            return RELAY_ENDED;
    return RELAY_NOBODY;
}

static void on_open(struct client *client, const struct relay_frame *frame)
{
    struct client *const target = find(frame->name, &client->gateway->names, by_name);
    struct end *const opener = target ? add_end(client, frame->stream) : NULL;
    struct end *const acceptor = opener ? add_end(target, frame->stream) : NULL;
    if (!acceptor) {
        const enum relay_end why = !target            ? why_absent(client->gateway, frame->name)
                                   : target != client ? RELAY_FULL
                                                      : RELAY_NOBODY;
        if (opener)
            remove_end(opener);
        client_send(client, &(struct relay_frame){frame->stream, RELAY_CLOSE, why}, NULL, 0);
        return;
    }
    opener->other = acceptor;
    acceptor->other = opener;
    client->gateway->streams++;
    client_send(target, frame, NULL, 0);
    tell(opener, RELAY_OPENED, 0);
}

static void drop_name(struct client *client)
{
    if (client->named)
        tdelete(client, &client->gateway->names, by_name);
    client->named = false;
}

/* A client that reconnects has lost its old connection, even if that still looks open here. */
static bool on_name(struct client *client, const uint8_t *name)
{
    drop_name(client);
    struct client *const earlier = find(name, &client->gateway->names, by_name);
    if (earlier) {
        drop_name(earlier);
        client_fail(earlier, "another connection has its name");
    }
    memcpy(client->name, name, sizeof client->name);
    client->named = tsearch(client, &client->gateway->names, by_name) != NULL;
    return client->named;
}

/* A proxy that ends closes its connections too. It might pick the client's own port by chance,
 * but hardly twice. */
static bool on_monitor(struct client *client, const struct relay_frame *frame)
{
    const struct client *const owner = find(frame->name, &client->gateway->names, by_name);
    if (client->named)
        return false;
    client->is_monitor = owner && owner->direct && frame->value == client->port;
    memcpy(client->name, frame->name, sizeof client->name);
    return true;
}

void streams_on_close(const struct client *client)
{
    struct gateway *const gateway = client->gateway;
    if (client->is_monitor)
        memcpy(gateway->ended[gateway->ended_count++ % ENDED_NAMES], client->name, RELAY_NAME_SIZE);
}

/* Frames for an unknown stream are ignored: the other end may just have closed it. */
bool streams_on_frame(void *self, const struct relay_frame *frame)
{
    struct client *const client = self;
    struct end *const end = find(&frame->stream, &client->numbers, relay_by_number);
    switch (frame->kind) {
    case RELAY_NAME:
        client->direct = frame->value == client->port;
        return !client->is_monitor && on_name(client, frame->name);
    case RELAY_MONITOR:
        return on_monitor(client, frame);
    case RELAY_PING:
        client_send(client, frame, NULL, 0);
        return true;
    case RELAY_OPEN:
        if (!end)
            on_open(client, frame);
        return !end;
    case RELAY_CREDIT:
        return !end || on_credit(end->other, frame->value);
    case RELAY_YIELD:
        return !end || on_yield(end, frame->value);
    case RELAY_CLOSE:
        if (end)
            close_stream(end, frame->value == RELAY_ORDERLY ? RELAY_ORDERLY : RELAY_ABRUPT);
        return true;
    default:
        return false;
    }
}

/* The streams end abruptly, since only the client's tunnel may have gone, and not its process. */
void streams_forget(struct client *client)
{
    drop_name(client);
    LIST_EACH (node, &client->ends)
        close_stream(CONTAINER_OF(node, struct end, node), RELAY_ABRUPT);
}
