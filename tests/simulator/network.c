/* The links of the simulated network, and the faults that strike them. */
#include "network.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { ENDS_MAX = 1 << 15 };

static struct port ports[HOSTS_MAX][WEFT_BY_OFFER + 1];
static struct end *ends[ENDS_MAX];
static unsigned end_count;
static uint64_t out_until[NETWORKS + 1]; /* the last is the fabric */

struct port *port_of(unsigned host, enum weft_reach reach)
{
    return &ports[host][reach];
}

bool network_is_out(unsigned network)
{
    return world.now < out_until[network];
}

void network_begin(void)
{
    memset(out_until, 0, sizeof out_until);
    for (unsigned host = 0; host < HOSTS_MAX; host++) {
        for (enum weft_reach reach = WEFT_BY_IP; reach <= WEFT_BY_OFFER; reach++) {
            ports[host][reach] = (struct port){.reach = reach, .host = host};
            list_init(&ports[host][reach].ends);
        }
    }
}

void network_end(void)
{
    copies_end();
    while (end_count > 0) {
        struct end *const end = ends[--end_count];
        if (end->state != END_GONE)
            fail("end %u was never disconnected", end->number);
        free(end->bytes);
        free(end);
    }
}

struct end *end_create(struct port *port, unsigned network)
{
    struct end *const end = end_count < ENDS_MAX ? malloc(sizeof *end) : NULL;
    if (!end)
        fail("the hosts connect without end");
    *end = (struct end){.port = port, .number = end_count, .network = network, .down_at = NEVER};
    end->window = one_in(world.short_odds) ? 256 + any_scale(13) : SIZE_MAX;
    if (port->reach == world.fabric)
        end->link = (struct weft_link){NULL, world.abilities, world.copy_from};
    if (fault_strikes(12))
        end->fuse = any_scale(10) + below(400);
    list_init(&end->copies);
    list_append(&port->ends, &end->place);
    return ends[end_count++] = end;
}

struct end *end_numbered(unsigned number)
{
    return ends[number];
}

void ends_join(struct end *one, struct end *other)
{
    trace("ends %u (host %u) and %u (host %u) are joined on network %u", one->number,
          one->port->host, other->number, other->port->host, one->network);
    one->other = other;
    other->other = one;
}

bool end_has_room(const struct end *end)
{
    return !end->cut && end->other && end->other->tail - end->other->head < end->other->window;
}

void end_hears(struct end *end, int error, uint64_t delay)
{
    if (world.now + delay < end->down_at) {
        end->down_at = world.now + delay;
        end->error = error;
    }
}

static bool lose_some(struct end *end)
{
    const size_t lost = one_in(3) ? 0 : below(end->tail - end->head + 1);
    end->tail -= lost;
    return lost > 0;
}

static void cut_one(struct end *end, bool silent)
{
    tally->cuts_that_lost_bytes += lose_some(end);
    end->cut = true;
    end->resets = !silent;
    /* A reset that goes missing is found by the next send, or by a keepalive. */
    if (silent)
        end_hears(end, ETIMEDOUT, SECOND + below(2000) * MILLISECOND);
    else
        end_hears(end, ECONNRESET, one_in(4) ? below(3000) * MILLISECOND : any_scale(20));
    trace("end %u is cut, and hears %s", end->number, silent ? "nothing" : "a reset");
}

static void cut_both(struct end *end, bool silent, bool other_silent)
{
    if (end->cut || !end->other)
        return;
    ++*(silent ? &tally->silences : &tally->resets);
    tally->cuts_while_closing += world.closing != NULL;
    cut_one(end, silent);
    cut_one(end->other, other_silent);
}

void end_cut(struct end *end)
{
    const bool silent = one_in(4);
    cut_both(end, silent, one_in(4) ? !silent : silent);
}

/* As with TCP, closing with unread input is a reset, and so is sending to an end that has gone. */
static void tell_other_of_close(const struct end *end, bool abrupt)
{
    struct end *const other = end->other;
    const bool resets = abrupt || (end->head < end->tail && end->port->reach == WEFT_BY_IP);
    trace("end %u is closed%s", end->number, resets ? " with a reset" : "");
    if (!other || end->cut)
        return;
    if (resets)
        lose_some(other);
    other->cut = true;
    other->resets = end->port->reach == WEFT_BY_IP;
    end_hears(other, resets ? ECONNRESET : 0, any_scale(20));
}

void end_close(struct end *end, bool abrupt)
{
    tell_other_of_close(end, abrupt);
    end->state = END_GONE;
    end->head = end->tail;
    list_remove(&end->place);
}

static uint64_t any_pause(void)
{
    return any_scale(12) * MILLISECOND;
}

static void begin_outage(unsigned network)
{
    const bool has_spare = network == NETWORKS || (network == 0 && world.networks > 1);
    const bool for_good = has_spare && one_in(2);
    ++*(for_good ? &tally->lost_networks : &tally->outages);
    out_until[network] = for_good ? NEVER : world.now + any_pause();
    trace("network %u is out %s", network, for_good ? "for good" : "for a while");
    for (unsigned i = 0; i < end_count; i++)
        if (ends[i]->network == network && ends[i]->state != END_GONE)
            cut_both(ends[i], true, true);
}

static void cut_host(unsigned host, bool silent)
{
    LIST_EACH (node, &ports[host][WEFT_BY_IP].ends)
        cut_both(CONTAINER_OF(node, struct end, place), silent, silent);
}

void network_reject(unsigned host)
{
    trace("host %u rejects for a while", host);
    world.hosts[host].rejects_until = world.now + any_pause();
    cut_host(host, false);
}

void network_move(unsigned host)
{
    trace("host %u moves to other addresses", host);
    tally->moved_hosts++;
    world.hosts[host].moved = true;
    cut_host(host, true);
}

/* The kernel closes its links. Its own ends stay, for the endpoint to be closed at last. */
void network_kill(unsigned host)
{
    for (enum weft_reach reach = WEFT_BY_IP; reach <= WEFT_BY_OFFER; reach++) {
        LIST_EACH (node, &ports[host][reach].ends) {
            struct end *const end = CONTAINER_OF(node, struct end, place);
            tell_other_of_close(end, end->state == END_UNACCEPTED);
            end->cut = true;
            end_hears(end, ECONNRESET, 0);
        }
    }
}

/* A proxy that ends closes both of its connections in good order, and drops what it holds. */
static void restart_proxy(struct end *end)
{
    trace("the proxy between end %u and its other restarts", end->number);
    tally->restarted_proxies++;
    world.hosts[end->port->host].rejects_until = world.now + any_pause();
    for (struct end *at = end; !at->cut; at = at->other) {
        lose_some(at);
        at->cut = true;
        end_hears(at, 0, any_scale(20));
    }
}

static struct end *any_end(void)
{
    struct end *chosen = NULL;
    for (unsigned i = 0, seen = 0; i < end_count; i++)
        if (ends[i]->state != END_GONE && !ends[i]->cut && one_in(++seen))
            chosen = ends[i];
    return chosen;
}

void network_strike(void)
{
    struct end *const end = any_end();
    const size_t kind = below(10);
    if (!end)
        return;
    if (kind == 0) {
        begin_outage(end->network);
    } else if (kind <= 2) {
        tally->stalls++;
        trace("end %u stalls", end->number);
        end->stalled_until = world.now + any_pause();
    } else if (kind <= 5) {
        end->fuse = any_scale(12);
    } else if (kind == 6 && end->port->reach == WEFT_BY_IP && end->other) {
        restart_proxy(end);
    } else {
        end_cut(end);
    }
}

static uint64_t end_due(const struct end *end)
{
    const bool ready = end->state == END_UNACCEPTED ||
                       (end->state == END_CONNECTING && end->other) || end->head < end->tail ||
                       (end->blocked && end_has_room(end)) ||
                       (!list_empty(&end->copies) && !end->cut);
    return end->state == END_DOWN ? NEVER : MAX(end->stalled_until, ready ? 0 : end->down_at);
}

uint64_t network_due(unsigned host)
{
    uint64_t due = NEVER;
    for (enum weft_reach reach = WEFT_BY_IP; reach <= WEFT_BY_OFFER; reach++) {
        LIST_EACH (node, &ports[host][reach].ends) {
            const uint64_t next = end_due(CONTAINER_OF(node, struct end, place));
            due = MIN(due, next);
        }
    }
    return due;
}
