/* Noticing that this host's addresses have changed, telling the peers, and hearing it of theirs. */
#include "connect/race.h"

#define CHECK_INTERVAL SECOND

static bool has_selected(const struct interfaces *interfaces, const ip_address *address)
{
    const struct interface *const found = interface_with_address(interfaces, address);
    return found && found->selected;
}

/* Whether `other` lacks one of the selected addresses of `one`. */
static bool has_more(const struct interfaces *one, const struct interfaces *other)
{
    for (const struct interface *at = one->all; at < one->all + one->count; at++)
        if (at->selected && !ip_needs_scope(&at->address) && !has_selected(other, &at->address))
            return true;
    return false;
}

/* An address whose device has lost its carrier stays selected, since peers try it to fail back. */
static bool discover(const struct connector *connector, struct interfaces *fresh)
{
    const struct settings *const settings = &connector->base->settings;
    if (interfaces_discover(fresh, &connector->base->pool) != WEFT_OK)
        return false;
    for (struct interface *at = fresh->all; at < fresh->all + fresh->count; at++) {
        const struct interface *const known =
            interface_with_address(&connector->interfaces, &at->address);
        if (known && known->selected && known->index == at->index)
            *at = *known;
    }
    return interfaces_select(fresh, settings->if_include, settings->if_exclude) == WEFT_OK;
}

void connector_check_addresses(struct connector *connector)
{
    struct renumbering *const state = &connector->renumbering;
    const uint64_t now = clock_now();
    if (now < state->next_check)
        return;
    state->next_check = now + CHECK_INTERVAL;
    const uint64_t fingerprint = interfaces_fingerprint();
    if (fingerprint == state->fingerprint || fingerprint == 0)
        return;
    struct interfaces other = {0};
    if (discover(connector, &other)) {
        const struct interfaces fresh = other;
        other = connector->interfaces;
        connector->interfaces = fresh;
        state->fingerprint = fingerprint;
        state->lost_one |= has_more(&other, &fresh);
        if (has_more(&other, &fresh) || has_more(&fresh, &other)) {
            LOG(connector->base, INFO, "this host's addresses have changed");
            state->changes++;
            connector_listen_at_new(connector, &other);
            set_timer(connector, &state->timer, 0);
        }
    }
    interfaces_destroy(&other, &connector->base->pool);
}

/* A peer that was admitted by the key has no business with the secret. */
static void tell_peers(struct connector *connector)
{
    uint8_t head[FRAME_PREFIX + ADDRESS_BYTES_MAX];
    struct address own;
    connector_address(connector, &own);
    memset(own.secret, 0, sizeof own.secret);
    struct writer out = frame_begin(head, sizeof head, FRAME_ADDRESS);
    out.length += address_encode(&own, head + out.length, ADDRESS_BYTES_MAX);
    frame_end(&out, 0);
    /* A failed send takes only that connection off the list. */
    LIST_EACH (node, &connector->eviction.lru) {
        struct connection *const connection = CONTAINER_OF(node, struct connection, lru_node);
        if (renumber_must_tell(connection) && connection->state == CONNECTION_CONNECTED) {
            connection->told_changes = connector->renumbering.changes;
            link_post(connection->link, head, out.length);
        }
    }
}

static void on_timer(struct timer *timer, uint64_t now)
{
    (void)now;
    struct connector *const connector = CONTAINER_OF(timer, struct connector, renumbering.timer);
    struct renumbering *const state = &connector->renumbering;
    connector_check_addresses(connector);
    if (state->lost_one && connector->port && !connector->closing)
        connect_back_on_lost_address(connector);
    state->lost_one = false;
    if (state->changes > 0)
        tell_peers(connector);
    renumber_watch(connector);
}

void renumber_init(struct connector *connector)
{
    struct renumbering *const state = &connector->renumbering;
    state->fingerprint = interfaces_fingerprint();
    state->next_check = clock_now() + CHECK_INTERVAL;
    timer_init(&state->timer, on_timer);
}

void renumber_watch(struct connector *connector)
{
    set_timer(connector, &connector->renumbering.timer, connector->renumbering.next_check);
}

bool renumber_must_tell(const struct connection *connection)
{
    const struct connector *const connector = connection->connector;
    return connection->told_changes != connector->renumbering.changes && connector->port &&
           !is_local(connection);
}

/* What was sent on the last link may not have arrived. */
void renumber_on_attach(struct connection *connection)
{
    struct connector *const connector = connection->connector;
    connection->told_changes = 0;
    if (renumber_must_tell(connection))
        set_timer(connector, &connector->renumbering.timer, clock_now() + ATTEMPT_DELAY);
    else if (!is_local(connection) && !connection_is_self(connection) &&
             !ip_is_loopback(&connection->route.remote))
        renumber_watch(connector);
}

/* A server that was added by host:port goes on being found by that. */
bool renumber_on_frame(struct connection *connection, struct reader body)
{
    struct address theirs, known;
    if (!address_is_intact(body.at, body.left) ||
        address_decode(body.at, body.left, &theirs) != WEFT_OK)
        return false;
    if (!connection->address)
        return true;
    address_decode(connection->address, connection->address_size, &known);
    known.count = theirs.count;
    memcpy(known.candidates, theirs.candidates, theirs.count * sizeof *theirs.candidates);
    if (connection_store_address(connection, &known) != WEFT_OK)
        return true;
    LOG(connection->connector->base, INFO, "%s has new addresses", name_of(connection).text);
    /* Its addresses are what identifies its host. */
    race_stop(connection);
    list_remove(&connection->failback_node);
    host_release(connection);
    bool can_fail_back = false;
    for (size_t i = 0; i < known.count; i++)
        can_fail_back |= ip_equal(&known.candidates[i], &connection->failback_to);
    if (!can_fail_back)
        connection->failback = PURPOSE_PRIMARY;
    failover_plan_return(connection);
    return true;
}
