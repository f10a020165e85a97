/* A session's channels: the operations that wait on each, and the records that carry credit. */
#include "session/session.h"

static struct lane *create(struct session *session, uint32_t channel)
{
    struct pool *const pool = &session->all->base->pool;
    struct lane *lane = pool_allocate(pool, sizeof *lane);
    if (!lane && pool_spend_reserve(pool))
        lane = pool_allocate(pool, sizeof *lane);
    if (!lane)
        return NULL;
    lane->session = session;
    lane->channel = channel;
    struct list *const lists[] = {&lane->tickets,      &lane->stalled_place, &lane->transfers,
                                  &lane->bulk_place,   &lane->unexpected,    &lane->active,
                                  &lane->active_later, &lane->active_place};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    return lane;
}

struct lane *lane_find_slowly(struct session *session, uint32_t channel)
{
    struct lane **slot = &session->lanes;
    while (*slot && (*slot)->channel != channel)
        slot = &(*slot)->next;
    struct lane *const lane = *slot ? *slot : create(session, channel);
    if (!lane)
        return NULL;
    *slot = lane->next;
    lane->next = session->lanes;
    session->lanes = lane;
    return lane;
}

void lanes_destroy(struct session *session)
{
    while (session->lanes) {
        struct lane *const lane = session->lanes;
        session->lanes = lane->next;
        for (enum currency currency = 0; currency < CURRENCIES; currency++)
            session->all->pools[currency].lent -= lane->allowances[currency].borrowed;
        pool_release(&session->all->base->pool, lane, sizeof *lane);
    }
}

void lane_stall(struct lane *lane, struct ticket *ticket)
{
    list_append(&lane->tickets, &ticket->place);
    list_append_once(&lane->session->stalled_lanes, &lane->stalled_place);
}

/* Lanes take turns, so that a flooded one does not use up all the room in the log. */
void lanes_unstall(struct session *session)
{
    struct list *const lanes = &session->stalled_lanes;
    const struct lane *first_stuck = NULL;
    session->unstall = false;
    while (!list_empty(lanes) && session_has_room(session)) {
        struct lane *const lane = CONTAINER_OF(lanes->next, struct lane, stalled_place);
        if (lane == first_stuck)
            return;
        if (session->all->up->emit(lane, CONTAINER_OF(lane->tickets.next, struct ticket, place)))
            first_stuck = NULL;
        else if (!first_stuck)
            first_stuck = lane;
        list_remove(&lane->stalled_place);
        if (!list_empty(&lane->tickets))
            list_append(lanes, &lane->stalled_place);
    }
}

static void warn_of_envelopes(const struct lane *lane)
{
    struct sessions *const all = lane->session->all;
    if (!all->warned_of_envelopes)
        LOG(all->base, WARN,
            "so many messages wait here that %s must pause. Receive them, or raise the setting "
            "max_envelopes.",
            all->up->name(lane->session).text);
    all->warned_of_envelopes = true;
}

void lane_review(struct lane *lane, enum currency currency)
{
    struct session *const session = lane->session;
    struct allowance *const allowance = &lane->allowances[currency];
    struct credit_pool *const pool = &session->all->pools[currency];
    if (session->state != SESSION_OPEN) {
        allowance_close(allowance, pool);
        return;
    }
    if (!allowance_review(allowance, &session->terms[currency], pool))
        return;
    if (allowance->dry && currency == CURRENCY_ENVELOPES)
        warn_of_envelopes(lane);
    const struct record record = {RECORD_CREDIT, allowance->dry, (uint16_t)lane->channel,
                                  allowance->granted};
    session_control(session, &record, &(uint64_t){currency}, 1, (struct iovec){NULL, 0});
}

bool lane_on_credit(struct session *session, struct record *record)
{
    const uint64_t currency = read_number(&record->body, WORD);
    if (record->body.overrun || currency >= CURRENCIES || record->channel > ONE_SIDED_CHANNEL)
        return false;
    struct lane *const lane = lane_find(session, record->channel);
    if (!lane) {
        session_fail_memory(session);
        return true;
    }
    lane->budgets[currency].granted = record->word;
    lane->budgets[currency].dry = record->flags & 1;
    if (!list_empty(&lane->tickets)) {
        session->unstall = true;
        session_touch(session);
    }
    return true;
}
