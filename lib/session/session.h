/* The session layer: ordered, acknowledged records and unordered bulk data for each peer, over
 * whichever link the path layer supplies. */
#pragma once

#include "base/span.h"
#include "path/path.h"
#include "session/credit.h"
#include "session/wire.h"

/* The channel of one-sided operations. */
enum { ONE_SIDED_CHANNEL = WEFT_CHANNELS };

/* Unacknowledged bytes, past which only control records are added. */
enum { LOG_WINDOW = 2 << 20 };

/* A frame of records: first a batch in the making, then a copy for replay until acknowledged. */
struct frame {
    struct list place;
    uint32_t number;
    uint32_t length, capacity;
    uint8_t bytes[];
};

/* An operation's place in a queue of this layer. */
struct ticket {
    struct list place;
    uint32_t frame;
};

/* Bulk data, at either end. The sink pulls it, and after a break pulls what it lacks again. */
struct transfer {
    struct list place;         /* a source's, on its lane */
    struct list session_place; /* once it has begun */
    struct span span;
    uint64_t id, remote_id;
    uint64_t length, done;
    uint64_t whole, furthest; /* a sink has all before the one, and nothing after the other */
    struct weft_exposure *exposure;
    uint64_t copy_at, copy_length; /* of its own copy, while that is under way */
    bool is_sink;
    bool of_get;   /* the sink may not know its source, which has to speak first after a break */
    bool adrift;   /* such a sink, until then */
    bool by_copy;  /* the sink's last pull allowed copies */
    bool may_lend; /* nobody writes the source meanwhile */
    bool lent;     /* the sink may trust it only once the source confirms */
    bool pushed;   /* a source that has not been pulled */
};

/* What a sink asks of its source. */
struct pull {
    uint64_t offset;
    uint32_t epoch; /* in any other it is void */
    bool may_fetch;
    struct iovec key; /* by which the source may write, if it has any length */
};

/* One channel of one session. */
struct lane {
    struct lane *next;
    struct session *session;
    uint32_t channel;
    struct budget budgets[CURRENCIES];
    struct allowance allowances[CURRENCIES];
    struct list tickets, stalled_place; /* operations that wait for a link, credit or room */
    struct list transfers, bulk_place;

    /* The message layer's. */
    struct list unexpected;
    struct list active, active_later, active_place;
    uint64_t active_bytes;
};

enum session_state {
    SESSION_IDLE,
    SESSION_CONNECTING,
    SESSION_OPEN,
    SESSION_ENDING,
    SESSION_ENDED
};

/* What this side has yet to do for its link to be parked. */
enum park_step { PARK_NOTHING, PARK_ASK, PARK_AGREE };

struct session {
    struct contact contact;
    struct sessions *all;
    enum session_state state;
    struct lane *lanes; /* the last used first */
    uint32_t eager_limit;
    struct credit_terms terms[CURRENCIES];

    struct list log;      /* frames that are not acknowledged */
    struct frame *unsent; /* by the present link */
    struct frame *batch;  /* the last, if no link has had it yet */
    size_t log_bytes;
    uint32_t next_number;
    uint32_t sent;       /* frames before this have been offered to a link */
    struct list tickets; /* operations that complete when their frame has left */
    struct list stalled_lanes, bulk_lanes;
    bool unstall;
    struct list transfers;
    uint32_t sinks; /* among them */
    uint32_t stripe;
    uint32_t push_pause;   /* so many more messages wait to be pulled, since a push was wasted */
    uint64_t bulk_bytes;   /* sent since rails were last considered */
    struct transfer *push; /* which follows the records, unasked */
    uint64_t pushed_sink;  /* which waits for the peer's */

    uint32_t unfenced_puts; /* under way on a link whose end would leave their outcome unknown */
    enum park_step park_step;

    size_t ack_debt;
    struct list dirty_place, debt_place;
    uint64_t burst_round;
    uint32_t burst;

    struct list leaving_place;
    uint64_t leave_deadline;
    bool leaving, said_goodbye;

    int status; /* once it is ending */
    char *why;  /* may be NULL */
};

/* The calls upward. None is made from inside a call downward, except by the pumps. */
struct session_events {
    struct session *(*newcomer)(struct sessions *all);
    struct phrase (*name)(const struct session *session);
    /* It has a link, for the `first` time or again. */
    void (*attached)(struct session *session, bool first);
    /* What has been exposed on its link must be withdrawn, and copies on it will not end. */
    void (*detaching)(struct session *session);
    /* Whether anything waits for the peer. */
    bool (*awaited)(const struct session *session);
    void (*copied)(struct session *session, uint64_t id, int error);
    /* It must take every ticket and transfer back, and may destroy the session. */
    void (*ended)(struct session *session);
    /* Whether a leaving session still has operations to finish. */
    bool (*busy)(const struct session *session);

    /* Writes the record of a lane's first ticket and takes that off the lane, or returns false. */
    bool (*emit)(struct lane *lane, struct ticket *ticket);
    void (*written)(struct session *session, struct ticket *ticket);

    /* A frame's records, to be taken while the session stays open; false if one makes no sense.
     * Those that are not its own go to session_on_record(), as all do after our goodbye. */
    bool (*records)(struct session *session, struct reader frame);
    /* NULL if that operation has ended. */
    struct transfer *(*sink)(struct session *session, uint64_t id);
    void (*filled)(struct session *session, struct transfer *transfer);
};

struct sessions {
    struct base *base;
    const struct session_events *up;
    struct path path;
    struct credit_pool pools[CURRENCIES];
    bool warned_of_envelopes;
    bool chatter;          /* a small message has arrived since the last chunk */
    uint64_t hurried_left; /* so much more bulk data moves in short turns */

    struct list dirty;     /* those with something to send, or to end */
    struct list round_end; /* those that become dirty again wait behind it */
    uint64_t round;        /* counts pumps: sends within one round are a burst */
    uint32_t deserted;     /* a caller has left a batch to the keeper: so many bursts hold less */
    struct list in_debt, leaving;
    struct timer ack_timer, leave_timer;
};

/* session.c: a session's life. Close them even if opening failed. */
int sessions_open(struct sessions *all, struct base *base, const struct session_events *up);
void sessions_close(struct sessions *all);
void session_init(struct session *session, struct sessions *all);
void session_destroy(struct session *session);
/* Starts dialling, if it is idle. */
COLD void session_connect(struct session *session);
/* Says goodbye once nothing is left to finish, and then ends with WEFT_OK. */
void session_leave(struct session *session);
/* Ends it at the next pump. */
PRINTF(3) void session_fail(struct session *session, int status, const char *format, ...);
COLD void session_fail_memory(struct session *session);
COLD void session_fail_garbled(struct session *session);
COLD const char *session_why(const struct session *session);
/* Takes that step, or one that was put off, unless an unfenced put is under way. */
COLD void session_park(struct session *session, enum park_step step);
/* These steps are the pump's. */
COLD void session_consider_dialling(struct session *session);
COLD void session_consider_goodbye(struct session *session);
COLD void session_end(struct session *session);

static inline void session_touch(struct session *session)
{
    list_append_once(&session->all->dirty, &session->dirty_place);
}

/* lane.c */
NOINLINE struct lane *lane_find_slowly(struct session *session, uint32_t channel);
void lanes_destroy(struct session *session);
NOINLINE void lane_stall(struct lane *lane, struct ticket *ticket);
NOINLINE void lanes_unstall(struct session *session);
NOINLINE void lane_review(struct lane *lane, enum currency currency);
bool lane_on_credit(struct session *session, struct record *record);

/* Creates it on first use; NULL without memory. */
static inline struct lane *lane_find(struct session *session, uint32_t channel)
{
    struct lane *const first = session->lanes;
    return LIKELY(first && first->channel == channel) ? first : lane_find_slowly(session, channel);
}

static inline bool lane_can_spend(const struct lane *lane, enum currency currency, uint64_t cost)
{
    return budget_covers(&lane->budgets[currency], &lane->session->terms[currency], cost);
}

static inline bool lane_is_covered(const struct lane *lane, enum currency currency, uint64_t cost)
{
    return cost <= allowance_open(&lane->allowances[currency], &lane->session->terms[currency]);
}

/* Books a covered message that arrived, and how much it holds until it is released. */
static inline void lane_charge(struct lane *lane, enum currency currency, uint64_t cost,
                               uint64_t held)
{
    struct allowance *const allowance = &lane->allowances[currency];
    allowance->spent += cost;
    allowance->held += held;
    if (UNLIKELY(allowance_is_low(allowance, &lane->session->terms[currency])))
        lane_review(lane, currency);
}

static inline void lane_release(struct lane *lane, enum currency currency, uint64_t held)
{
    struct allowance *const allowance = &lane->allowances[currency];
    allowance->held -= held;
    if (lane->session->state != SESSION_OPEN ||
        allowance->borrowed > allowance->held + allowance->window ||
        allowance_is_low(allowance, &lane->session->terms[currency]))
        lane_review(lane, currency);
}

/* outbound.c */
NOINLINE uint8_t *session_extend_slowly(struct session *session, size_t size);
/* A record that needs no credit or room. Without memory for it, the session fails. */
NOINLINE void session_control(struct session *session, const struct record *record,
                              const uint64_t *words, size_t count, struct iovec data);
/* The ticket comes back by `written` once the last record has left. */
void session_await_write(struct session *session, struct ticket *ticket);
/* The session's link has taken all that it was offered. */
void session_note_written(struct session *session);
void session_acknowledged(struct session *session, uint32_t ack);
/* Starts again from the oldest frame that is not acknowledged. */
void session_rewind(struct session *session);
void session_post(struct session *session, enum frame_kind kind);
void session_drop_log(struct session *session);
/* After a call that may have added records: sends them, unless they are part of a burst. */
void session_release(struct session *session);
/* Whether the next send would be held in that way. */
bool session_holds(const struct session *session);
void session_count_send(struct session *session);
/* A shortcut for a record that would only be held: room for it, with no need to release, or NULL.
 */
uint8_t *session_join_burst(struct session *session, size_t size);
/* For a clear session: a frame with room for one record, or NULL. It must be sent at once. */
struct frame *session_lone_frame(struct session *session, size_t size);
void session_send_lone(struct session *session, struct frame *frame);
NOINLINE void session_pump(struct session *session);
/* Sends all that is held. */
void sessions_pump(struct sessions *all);

static inline bool session_has_room(const struct session *session)
{
    return LIKELY(session->state == SESSION_OPEN && session->log_bytes < LOG_WINDOW);
}

/* Whether a frame that is made now would be the next to leave. */
static inline bool session_is_clear(const struct session *session)
{
    const struct link *const link = session->contact.link;
    return !session->unsent && link && !session->contact.parked && !link->out.blocked;
}

/* Whether its link, which it must have, is shared memory: a frame is then cheap. */
static inline bool session_is_near(const struct session *session)
{
    return session->contact.link->provider->calls.reach == WEFT_BY_GUID;
}

/* Makes room for a record in an open session's batch; NULL without memory. */
static inline uint8_t *session_extend(struct session *session, size_t size)
{
    struct frame *const last = session->batch;
    if (UNLIKELY(!last || last->length + size > last->capacity))
        return session_extend_slowly(session, size);
    last->length += (uint32_t)size;
    session->log_bytes += size;
    return last->bytes + last->length - size;
}

/* Adds a record there, and returns where its body goes; NULL without memory. */
static inline uint8_t *session_append(struct session *session, const struct record *record,
                                      size_t body)
{
    uint8_t *const at = session_extend(session, RECORD_HEADER + body);
    return at ? record_write(at, record, body) : NULL;
}

/* Fills in a frame's header, which acknowledges all that has arrived. */
static inline void session_stamp(struct session *session, uint8_t *head, uint32_t kind_and_flags,
                                 size_t head_length, size_t payload_length, uint32_t number)
{
    store32(head + FRAME_HEAD_LENGTH_AT, (uint32_t)head_length);
    store32(head + FRAME_PAYLOAD_LENGTH_AT, (uint32_t)payload_length);
    store32(head + FRAME_KIND_AT, kind_and_flags);
    store32(head + FRAME_EPOCH_AT, session->contact.epoch);
    store32(head + FRAME_NUMBER_AT, number);
    store32(head + FRAME_ACK_AT, session->contact.expected);
    session->ack_debt = 0;
}

/* inbound.c */
enum { ACK_DEBT_MAX = 256 << 10 };
void inbound_init(struct sessions *all);
NOINLINE bool session_on_record(struct session *session, struct record *record);
void inbound_frame(struct link *link, const uint8_t *head, size_t length);

/* bulk.c */
/* Readies a sink for what it lacks, and says what to ask for. bulk_pull() also asks. */
struct pull bulk_expect(struct session *session, struct transfer *sink, bool by_copy);
void bulk_pull(struct session *session, struct transfer *sink, bool by_copy);
void bulk_start(struct lane *lane, struct transfer *source, const struct pull *pull);
/* A message that is not very long goes right behind its envelope, in the hope that its receive is
 * posted, which saves a round trip. If not, it is dropped there and pulled later. */
bool bulk_wants_push(struct session *session, uint64_t length);
NOINLINE void bulk_push(struct session *session);
void bulk_expect_push(struct session *session, struct transfer *sink);
void bulk_push_missed(struct session *session, struct transfer *source);
/* After this, and the next pump, the transfer's memory is not touched again. */
void bulk_stop(struct session *session, struct transfer *transfer);
void bulk_suspend_all(struct session *session);
void bulk_resume_all(struct session *session);
/* Sends a bounded amount, and says whether more could be sent at once. */
NOINLINE bool bulk_send(struct session *session);
void bulk_arrived(struct session *session, struct transfer *sink, uint64_t offset, uint64_t length);
bool bulk_has_room(const struct transfer *sink, uint64_t offset, uint64_t length);
bool bulk_on_chunk(struct link *link, const uint8_t *head, size_t length);
struct iovec bulk_place(struct link *link);
void bulk_landed(struct link *link, size_t length);

/* copy.c: bulk data that a provider copies straight between the two buffers. */
void copy_invite(struct session *session, struct transfer *sink, struct pull *pull);
/* False if the data has to be sent. */
bool copy_start(struct session *session, struct transfer *source, const struct pull *pull);
void copy_ask_for_pull(struct session *session, const struct transfer *source);
void copy_ended(struct session *session, struct transfer *transfer, int error);
void copy_withdraw(struct session *session, struct transfer *transfer);
bool copy_on_record(struct session *session, struct record *record);

static inline struct session *session_of(const struct link *link)
{
    return CONTAINER_OF(link->contact, struct session, contact);
}
