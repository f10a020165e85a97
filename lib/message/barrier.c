/* A job's barrier, on a tree with rank 0 at its root. Arrivals go up, and the release comes down.
 * A tree needs one link for each rank, where dissemination would need one for each round.
 *
 * Only a rank's neighbours in the tree see it end, so they pass the failure on to theirs. */
#include "message/internal.h"

enum { FANOUT = 8 };
/* A barrier record's flags. */
enum barrier_news { NEWS_ARRIVED = 1, NEWS_RELEASED = 2, NEWS_FAILED = 3 };

static uint32_t parent_of(uint32_t rank)
{
    return rank == 0 ? WEFT_NO_RANK : (rank - 1) / FANOUT;
}

static uint32_t bit_of(uint32_t child)
{
    return 1U << (child - 1) % FANOUT;
}

static uint32_t first_child(const struct engine *engine)
{
    return engine->barrier.rank * FANOUT + 1;
}

static bool is_child(const struct engine *engine, uint32_t rank)
{
    return rank < sessions_ranks(engine->sessions) && parent_of(rank) == engine->barrier.rank;
}

/* Does nothing unless that rank's session is open. */
static void tell(struct engine *engine, uint32_t rank, enum barrier_news news)
{
    const struct peer *const peer = sessions_find(engine->sessions, rank);
    const uint64_t code = (uint64_t)-engine->barrier.status;
    const struct record record = {RECORD_BARRIER, (uint8_t)news, 0, engine->barrier.failed_rank};
    if (peer)
        session_control(peer->session, record, &code, 1, NO_DATA);
}

static void tell_children(struct engine *engine, enum barrier_news news)
{
    for (uint32_t child = first_child(engine); is_child(engine, child); child++)
        tell(engine, child, news);
}

static void release(struct engine *engine)
{
    engine->barrier.step = BARRIER_RELEASED;
    engine->barrier.arrived = 0;
    tell_children(engine, NEWS_RELEASED);
}

static void spread_failure(struct engine *engine)
{
    tell(engine, parent_of(engine->barrier.rank), NEWS_FAILED);
    tell_children(engine, NEWS_FAILED);
}

static void fail(struct engine *engine, int status, uint32_t rank)
{
    if (engine->barrier.status != WEFT_OK)
        return;
    engine->barrier.status = status;
    engine->barrier.failed_rank = rank;
    if (engine->barrier.rank != WEFT_NO_RANK)
        spread_failure(engine);
}

void barrier_set_rank(struct engine *engine, uint32_t rank)
{
    engine->barrier.rank = rank;
    if (engine->barrier.status != WEFT_OK)
        spread_failure(engine);
}

void barrier_on_attached(struct peer *peer)
{
    if (peer->engine->barrier.status != WEFT_OK &&
        peer->number < sessions_ranks(peer->engine->sessions))
        tell(peer->engine, peer->number, NEWS_FAILED);
}

/* A child may arrive before this rank has returned from weft_join, and so knows its own rank. */
bool barrier_on_record(struct peer *peer, struct record *record)
{
    struct engine *const engine = peer->engine;
    struct barrier *const barrier = &engine->barrier;
    const uint64_t code = read_number(&record->body, WORD);
    if (record->body.overrun || peer->number >= sessions_ranks(engine->sessions))
        return false;
    if (record->flags == NEWS_ARRIVED && peer->number > 0)
        barrier->arrived |= bit_of(peer->number);
    else if (record->flags == NEWS_RELEASED && barrier->step == BARRIER_REPORTED)
        release(engine);
    else if (record->flags == NEWS_FAILED && code > 0 && code <= INT16_MAX)
        fail(engine, -(int)code, (uint32_t)record->word);
    else
        return false;
    engine->changes++;
    return true;
}

/* Connects to a rank, so that its end is seen. Returns whether its session is open. */
static bool await_rank(struct engine *engine, uint32_t rank, bool to_send)
{
    struct peer *const peer = sessions_use(engine->sessions, rank);
    if (!peer) {
        fail(engine, sessions_have(engine->sessions, rank) ? WEFT_ERR_MEMORY : WEFT_ERR_PEER_LEFT,
             rank);
        return false;
    }
    peer->probed = true;
    session_connect(peer->session, to_send);
    if (session_state(peer->session) >= SESSION_ENDING)
        fail(engine, session_status(peer->session), rank);
    return peer_is_open(peer);
}

static void advance(struct engine *engine)
{
    struct barrier *const barrier = &engine->barrier;
    const uint32_t parent = parent_of(barrier->rank);
    const bool has_parent = parent != WEFT_NO_RANK && await_rank(engine, parent, true);
    bool complete = barrier->step == BARRIER_GATHERING;
    for (uint32_t child = first_child(engine); is_child(engine, child); child++) {
        if (!(barrier->arrived & bit_of(child))) {
            await_rank(engine, child, false);
            complete = false;
        }
    }
    if (complete && parent == WEFT_NO_RANK) {
        release(engine);
    } else if (complete && has_parent) {
        barrier->step = BARRIER_REPORTED;
        tell(engine, parent, NEWS_ARRIVED);
    }
}

static int explain(const struct engine *engine)
{
    const struct barrier *const barrier = &engine->barrier;
    const struct peer *const peer = sessions_find(engine->sessions, barrier->failed_rank);
    if (peer && session_state(peer->session) >= SESSION_ENDING)
        return FAIL(barrier->status, "the barrier cannot complete: %s", session_why(peer->session));
    return FAIL(barrier->status,
                "the barrier cannot complete without rank %u: %s. Look at its output.",
                barrier->failed_rank, weft_strerror(barrier->status));
}

int barrier_test(struct engine *engine)
{
    struct barrier *const barrier = &engine->barrier;
    if (barrier->rank == WEFT_NO_RANK)
        return FAIL(WEFT_ERR_STATE, "a barrier needs a job. Call weft_join first.");
    if (barrier->step == BARRIER_OUTSIDE)
        barrier->step = BARRIER_GATHERING;
    if (barrier->step != BARRIER_RELEASED && barrier->status == WEFT_OK)
        advance(engine);
    if (barrier->step != BARRIER_RELEASED)
        return barrier->status == WEFT_OK ? 0 : explain(engine);
    barrier->step = BARRIER_OUTSIDE;
    return 1;
}
