/* Flow control: the operations that wait on each channel, and the records that carry credit. */
#include "session/internal.h"

void flow_init(struct flow *flow, struct session *session, uint32_t channel)
{
    *flow = (struct flow){.session = session, .limits = session->limits, .channel = channel};
    list_init(&flow->pending);
    list_init(&flow->pending_node);
    list_init(&flow->sources);
    list_init(&flow->sources_node);
}

void flow_settle(struct flow *flow)
{
    if (!list_empty(&flow->pending) || !list_linked(&flow->pending_node))
        return;
    list_remove(&flow->pending_node);
    if (list_empty(&flow->session->pending_flows))
        flow->session->blocked += clock_now();
}

void flow_close(struct flow *flow)
{
    flow_settle(flow);
    for (enum credit_type type = 0; type < CREDIT_TYPES; type++)
        credit_close(&flow->rx[type], &flow->session->all->pools[type]);
}

void flow_destroy(struct flow *flow)
{
    for (enum credit_type type = 0; type < CREDIT_TYPES; type++)
        flow->session->all->pools[type].lent -= flow->rx[type].borrowed;
}

/* ---- Pending operations ---- */

void flow_add_pending(struct flow *flow, struct pending *pending)
{
    if (list_empty(&flow->session->pending_flows))
        flow->session->blocked -= clock_now();
    list_append(&flow->pending, &pending->node);
    list_append_once(&flow->session->pending_flows, &flow->pending_node);
}

void session_retry_pending(struct session *session)
{
    session->retry_pending = true;
    if (session->closing || !list_empty(&session->pending_flows))
        session_mark_dirty(session);
}

/* Flows take turns, so that a flooded one does not use up all the room in the log. */
void flows_emit_pending(struct session *session)
{
    struct list *const flows = &session->pending_flows;
    const struct flow *first_stuck = NULL;
    session->retry_pending = false;
    while (!list_empty(flows) && session_has_room(session)) {
        struct flow *const flow = CONTAINER_OF(flows->next, struct flow, pending_node);
        if (flow == first_stuck)
            return;
        if (session->all->up->emit(flow, CONTAINER_OF(flow->pending.next, struct pending, node)))
            first_stuck = NULL;
        else if (!first_stuck)
            first_stuck = flow;
        flow_settle(flow);
        if (list_linked(&flow->pending_node))
            list_append(flows, list_shift(flows));
    }
}

/* ---- The sender's credit ---- */

bool flow_can_spend(const struct flow *flow, enum credit_type type, uint64_t cost)
{
    return flow->tx[type].spent + cost <= flow->limits[type].base + flow->tx[type].granted;
}

void flow_spend(struct flow *flow, enum credit_type type, uint64_t cost)
{
    flow->tx[type].spent += cost;
}

bool flow_on_credit(struct flow *flow, struct record *record)
{
    const uint64_t type = read_number(&record->body, WORD);
    if (record->body.overrun || type >= CREDIT_TYPES)
        return false;
    flow->tx[type].granted = record->word;
    flow->tx[type].exhausted = record->flags & 1;
    if (!list_empty(&flow->pending))
        session_retry_pending(flow->session);
    return true;
}

/* ---- The receiver's ---- */

NOINLINE static void update_credit(struct flow *flow, enum credit_type type)
{
    struct session *const session = flow->session;
    struct sessions *const all = session->all;
    struct rx_credit *const rx = &flow->rx[type];
    if (session->state != SESSION_OPEN) {
        credit_close(rx, &all->pools[type]);
        return;
    }
    if (!credit_update(rx, &flow->limits[type], &all->pools[type]))
        return;
    if (rx->exhausted && type == CREDIT_RTS && !all->warned_of_rts) {
        all->warned_of_rts = true;
        LOG(all->base, WARN,
            "so many messages wait here that %s must pause. Receive them, or raise the setting "
            "max_envelopes.",
            session_name(session).text);
    }
    const struct record grant = {RECORD_CREDIT, rx->exhausted, (uint16_t)flow->channel,
                                 rx->granted};
    session_control(session, grant, &(uint64_t){type}, 1, NO_DATA);
}

uint64_t flow_rx_credit(const struct flow *flow, enum credit_type type)
{
    return credit_available(&flow->rx[type], &flow->limits[type]);
}

void flow_charge(struct flow *flow, enum credit_type type, uint64_t cost, uint64_t held)
{
    flow->rx[type].spent += cost;
    flow->rx[type].held += held;
    if (UNLIKELY(credit_is_low(&flow->rx[type], &flow->limits[type])))
        update_credit(flow, type);
}

NOINLINE static bool consume_slowly(struct flow *flow, uint64_t cost)
{
    if (cost > flow_rx_credit(flow, CREDIT_BYTES))
        return false;
    flow->rx[CREDIT_BYTES].spent += cost;
    update_credit(flow, CREDIT_BYTES);
    return true;
}

bool flow_consume(struct flow *flow, uint64_t cost)
{
    struct rx_credit *const rx = &flow->rx[CREDIT_BYTES];
    /* Signed, since `low_at` is below 0 while a small pool cannot fill half of the window. */
    if (UNLIKELY((int64_t)(rx->spent + cost) > (int64_t)rx->low_at))
        return consume_slowly(flow, cost);
    rx->spent += cost;
    return true;
}

void flow_release(struct flow *flow, enum credit_type type, uint64_t held)
{
    struct rx_credit *const rx = &flow->rx[type];
    rx->held -= held;
    if (flow->session->state != SESSION_OPEN || rx->borrowed > rx->held + rx->window ||
        credit_is_low(rx, &flow->limits[type]))
        update_credit(flow, type);
}
