/* The session layer: the table of peers, and for each one reliable, ordered records and unordered
 * bulk transfers that outlive any link. This is its only exported header.
 *
 * The layer above embeds three structs, so that an operation allocates nothing here: a flow for
 * each channel, and a pending entry and a transfer in each operation. */
#pragma once

#include "base/base.h"
#include "gpu/gpu.h"
#include "session/credit.h"
#include "session/record.h"

struct address;
struct connection;
struct connector;
struct peer; /* the upper layer's state, allocated with its session */
struct server_name;
struct session;
struct sessions;

/* The channel of one-sided operations. */
enum { RMA_CHANNEL = WEFT_CHANNELS };

/* With this many unacked bytes in the replay log, only control records are added. */
enum { LOG_WINDOW = 2 << 20 };

/* Between looks at a peer's write that could not be stopped. */
#define FENCE_INTERVAL (2 * MILLISECOND)

/* An operation that waits here: to be sent, or for its frame to be written. */
struct pending {
    struct list node;
    uint32_t frame;
};

/* Flow control for one channel of one session. */
struct flow {
    struct session *session;
    const struct credit_limits *limits; /* by credit type */
    uint32_t channel;
    struct tx_credit tx[CREDIT_TYPES];
    struct rx_credit rx[CREDIT_TYPES];
    struct list pending, pending_node; /* operations that lack a link, credit or room in the log */
    struct list sources, sources_node; /* transfers with chunks to send */
};

/* One end of a bulk transfer. The sink asks for the data with a CTS (clear to send). After a
 * reconnect it sends another, for the part that it lacks. */
struct transfer {
    struct list flow_node, session_node;
    struct span span;
    uint64_t id, remote_id;
    uint64_t length, done;
    uint64_t contiguous, furthest; /* the sink has all before the first, none after the second */
    uint64_t probed;               /* the memory before this is known to be usable */
    struct weft_exposure *registration;
    struct gpu_buffers *gpu;           /* or NULL, if all of its memory is the host's */
    uint64_t copy_offset, copy_length; /* of the provider's copy that this side has under way */
    bool is_sink;
    bool of_get;        /* the sink may lack the source's id, so the source resumes it */
    bool awaits_source; /* such a sink, after a reconnect */
    bool allows_copy;   /* the sink's last CTS did */
    bool immutable;     /* nobody writes the source, so it may use zero-copy sends */
    bool zero_copy;     /* it did, so the sink trusts the data only after the source's FIN */
    bool cancelable; /* the sink may hand its message back, which a FIN on its way would rule out */
    bool visible;    /* the sink is a region, which the program may read at any time */
    bool pushed;     /* the source sends its data without waiting for a CTS */
    bool own_memory; /* weft's, so it needs no probe */
    bool in_region;  /* its operation names one */
    bool by_mapping; /* its registration or copy is of a share of GPU memory, not of the data */
    bool interrupted; /* a link has broken under it */
    bool leads;       /* the source sent the first chunk on the present link */
    uint8_t stalls;   /* links in a row that it led, and that broke at the same byte */
};

struct cts {
    uint64_t offset;
    uint32_t epoch;   /* a CTS from an earlier link is ignored */
    bool may_fetch;   /* the sink can read the source's memory */
    struct iovec key; /* the remote key by which the source may write, or empty */
    bool may_map;     /* the sink can read the source's GPU memory */
};

static inline uint8_t cts_flags(const struct cts *cts)
{
    return (cts->may_fetch ? RECORD_MAY_FETCH : 0) | (cts->may_map ? RECORD_MAY_MAP : 0);
}

/* The calls upward. Only progress, a flush and the table's functions make them. */
struct session_events {
    size_t peer_size;
    void (*created)(struct peer *peer, void *owner, struct session *session, weft_peer number);
    void (*destroyed)(struct peer *peer);
    /* The session has a link, for the `first` time or again. */
    void (*attached)(struct peer *peer, bool first);
    /* Its link is going: registrations must be released, and copies will not complete. Unless the
     * link is `fenced`, an offloaded put may still take effect. */
    void (*detaching)(struct peer *peer, bool fenced);
    /* Every pending entry and transfer must be taken back, and every flow closed. */
    void (*ended)(struct peer *peer);
    /* It never had a link, and is the same process as `known`, which takes over its operations.
     * Every flow must be closed. */
    void (*merged)(struct peer *peer, struct peer *known);
    /* Whether anything would wait for ever if the peer had died. */
    bool (*awaited)(const struct peer *peer);
    /* Whether a closing session still has operations to finish. */
    bool (*busy)(const struct peer *peer);

    /* Writes the record of a flow's first pending entry and unlinks that, or returns false. */
    bool (*emit)(struct flow *flow, struct pending *pending);
    void (*written)(struct peer *peer, struct pending *pending);
    /* Takes a frame's records while the session stays open, and returns false for a bad one.
     * Those of other types than its own go to session_on_record(). */
    bool (*records)(struct peer *peer, const uint8_t *bytes, size_t length);
    /* The same for one record of a direct link. */
    bool (*record)(struct peer *peer, struct record record);
    /* NULL if the operation with this id has ended. */
    struct transfer *(*sink)(struct peer *peer, uint64_t id);
    void (*filled)(struct peer *peer, struct transfer *sink);
    /* The transfer cannot go on, and must be stopped. `why` is the cause and the cure. */
    void (*failed)(struct peer *peer, struct transfer *transfer, int status, const char *why);
    void (*copied)(struct peer *peer, uint64_t id, int error);
    /* Before a copy by the provider: registers the region that holds the memory, once a link.
     * Returns it if it is GPU memory that the provider has taken. */
    const struct gpu_region *(*register_region)(struct peer *peer, struct transfer *transfer);
    /* Notes that the peer may map the source's GPU memory, or returns false if it must not. */
    bool (*note_share)(struct peer *peer, struct transfer *source);
    /* Whether the GPU has yet to finish a copy for one of the peer's operations. */
    bool (*awaits_gpu)(const struct peer *peer);
};

/* ---- All of an endpoint's sessions ---- */

/* Close them even if opening failed. `*opened` is NULL if there was no memory for them. */
int sessions_open(struct base *base, const struct session_events *up, void *owner,
                  struct sessions **opened);
void sessions_close(struct sessions *all);
struct connector *sessions_connector(struct sessions *all);
/* Flushes, runs the providers and timers once, and says whether there was any work. */
bool sessions_progress(struct sessions *all, uint64_t now);
/* Sends all that is held for batching. */
void sessions_flush(struct sessions *all);
bool sessions_need_flush(const struct sessions *all);
/* For a caller that sends and then computes: the next bursts are not held for batching. */
void sessions_pause_batching(struct sessions *all);

/* Counts a message of a direct link, and reads it as a record. Returns its peer, or NULL if the
 * record is to be dropped. */
struct peer *session_receive(struct link *link, const struct weft_message *message,
                             struct record *record);
/* After a peek: ends any burst, and says whether sessions_progress() would do nothing more. */
bool sessions_skip_progress(struct sessions *all, uint64_t now);

/* ---- The table of peers. A peer gets its session only when it is first used. ---- */

int sessions_add(struct sessions *all, const struct address *address, weft_peer *number);
int sessions_add_server(struct sessions *all, const struct server_name *name, weft_peer *number);
/* Numbers the ranks of a job whose addresses the directory fetches on first use. */
int sessions_add_ranks(struct sessions *all, uint32_t ranks);
/* The first so many peers are a job's ranks. */
void sessions_set_ranks(struct sessions *all, uint32_t ranks);
uint32_t sessions_ranks(const struct sessions *all);
/* A session in use first finishes its operations and says goodbye, and then ends with WEFT_OK. */
void sessions_remove(struct sessions *all, weft_peer number);
/* How many numbers have been given out. */
uint32_t sessions_count(const struct sessions *all);
/* The table's entries, in the order of their numbers. Most peers that have gone have none, and then
 * their place is sessions_places(). Adding a peer may move the others. */
uint32_t sessions_places(const struct sessions *all);
uint32_t sessions_place_of(const struct sessions *all, weft_peer number);
weft_peer sessions_number_at(const struct sessions *all, uint32_t place);
#define SESSIONS_EACH(number, all)                                                                 \
    for (weft_peer place = 0, number;                                                              \
         place < sessions_places(all) && ((number) = sessions_number_at(all, place), true);        \
         place++)
/* A removed peer counts until its session has ended. */
uint32_t sessions_live(const struct sessions *all);
/* Whether this peer has been added and not removed. */
bool sessions_have(const struct sessions *all, weft_peer number);
/* Whether it is there only because it has connected. */
bool sessions_accepted(const struct sessions *all, weft_peer number);
/* The number that a peer had first, if this is an alias: a host:port that turned out to be it.
 * Otherwise the same number. Every call here follows aliases, except sessions_find(). */
weft_peer sessions_resolve(const struct sessions *all, weft_peer number);
/* The peer if it has a session, even one that is closing, or else NULL. */
struct peer *sessions_find(const struct sessions *all, weft_peer number);
/* These two create the session. NULL if the peer is unknown or removed, or without memory. */
struct peer *sessions_use(struct sessions *all, weft_peer number);
struct connection *sessions_connection(struct sessions *all, weft_peer number);
void sessions_report(const struct sessions *all, weft_peer number, weft_peer_report *report);
/* Sets the bytes, resumes and blocked time of one peer, or with WEFT_ANY_PEER of all. */
void sessions_tally(const struct sessions *all, weft_peer number, weft_counts *counts);
/* A line for each peer. */
void sessions_describe(const struct sessions *all, struct text *text);

/* ---- One session ---- */

enum session_state {
    SESSION_IDLE,
    SESSION_CONNECTING,
    SESSION_OPEN, /* also between links */
    SESSION_ENDING,
    SESSION_ENDED
};

enum session_state session_state(const struct session *session);
/* Why it is ending. */
int session_status(const struct session *session);
COLD const char *session_why(const struct session *session);
/* "rank 5 (worker-1, 3f9a..c2)" */
COLD struct phrase session_name(const struct session *session);
/* Counts the links that it has had. */
uint32_t session_epoch(const struct session *session);
uint32_t session_eager_limit(const struct session *session);
bool session_is_self(const struct session *session);
bool session_has_link(const struct session *session);
size_t session_unacked_bytes(const struct session *session);
/* Asks for the first link. Without anything `to_send`, the peer gets a moment to connect first. */
COLD void session_connect(struct session *session, bool to_send);
/* It ends at the next flush, with no goodbye. */
COLD void session_abort(struct session *session);
COLD void session_fail_memory(struct session *session);
COLD void session_fail_protocol(struct session *session);
NOINLINE bool session_on_record(struct session *session, struct record *record);

/* ---- Sending records. A call that returns a pointer or a bool fails only without memory. ---- */

/* Whether it is open, and its replay log has room for a record that is not a control record. */
bool session_has_room(const struct session *session);
/* Returns room for `size` bytes of records in the batch. */
uint8_t *session_extend(struct session *session, size_t size);
/* Adds a record to the batch, with a body of `count` words and then the data. */
bool session_append(struct session *session, struct record record, const uint64_t *words,
                    size_t count, struct iovec data);
/* The same for a record that needs no credit or room. Without memory, the session fails. */
NOINLINE void session_control(struct session *session, struct record record, const uint64_t *words,
                              size_t count, struct iovec data);
/* Ends a call that may have added records: sends them, unless they are held as part of a burst. */
void session_end_call(struct session *session);
NOINLINE void session_flush(struct session *session);
/* `written` is called for the entry once the link has taken the last record. */
void session_await_write(struct session *session, struct pending *pending);
const struct list *session_unwritten(const struct session *session);
/* An operation has ended, which may unblock pending entries or the goodbye. */
void session_retry_pending(struct session *session);

/* Whether a record can go straight onto a direct link. If so, the session is open. */
bool session_is_direct(const struct session *session);
/* Then this sends one whose body is in `parts`, or returns false. There is no call to end. */
bool session_inject(struct session *session, struct record record, const struct iovec *parts,
                    size_t length);

/* The fast path of one record on other links. In mid-burst this gives room in the batch, with no
 * call to end. */
uint8_t *session_join_burst(struct session *session, size_t size);
/* Otherwise, if this agrees, the record is reserved and committed in its own frame. */
bool session_sends_now(const struct session *session, bool blocking);
uint8_t *session_reserve(struct session *session, size_t size);
/* Returns whether the link took the whole frame. */
bool session_commit(struct session *session, uint8_t *record, bool blocking);

/* ---- Before the process exits. None of these flushes. ---- */

/* Whether the peer has every record that completes an operation. */
bool session_is_drained(const struct session *session);
/* Has the peer ack at once what has been sent so far. */
void session_request_ack(struct session *session);
void session_send_ack(struct session *session);
/* Stops what only the end of its link can: offloaded copies, and a chunk that is half sent. */
void session_abandon_link(struct session *session, bool only_if_blocked);

/* ---- Flow control ---- */

void flow_init(struct flow *flow, struct session *session, uint32_t channel);
/* Once its session has ended. Messages that wait keep their credit until flow_destroy(). */
void flow_close(struct flow *flow);
void flow_destroy(struct flow *flow);
NOINLINE void flow_add_pending(struct flow *flow, struct pending *pending);
/* After a pending entry has been taken back. */
void flow_settle(struct flow *flow);
bool flow_on_credit(struct flow *flow, struct record *record);

bool flow_can_spend(const struct flow *flow, enum credit_type type, uint64_t cost);
void flow_spend(struct flow *flow, enum credit_type type, uint64_t cost);
/* How much the peer may still spend. */
uint64_t flow_rx_credit(const struct flow *flow, enum credit_type type);
/* Accounts for a message that arrived. It holds `held` until flow_release(). */
void flow_charge(struct flow *flow, enum credit_type type, uint64_t cost, uint64_t held);
void flow_release(struct flow *flow, enum credit_type type, uint64_t held);
/* Accounts for an eager message that holds nothing. False if the peer lacked the credit. */
bool flow_consume(struct flow *flow, uint64_t cost);

/* ---- Bulk transfers ---- */

/* Readies a sink for the data that it lacks, and returns the CTS that asks for it. */
struct cts sink_prepare(struct session *session, struct transfer *sink, bool allows_copy);
/* The same, and sends the CTS. */
void sink_send_cts(struct session *session, struct transfer *sink, bool allows_copy);
void source_start(struct flow *flow, struct transfer *source, const struct cts *cts);
void source_request_cts(struct session *session, const struct transfer *source);
void transfer_copied(struct session *session, struct transfer *transfer, int error);
/* The one whose other end has this id, or NULL. */
struct transfer *transfer_find(const struct session *session, uint64_t remote_id);
/* Whether the sink is sure to lack some of the data. */
bool source_has_unsent(const struct transfer *source);
void transfer_on_gpu_change(struct session *session, struct transfer *transfer);
/* For a sink in GPU memory whose data has come whole, in a record. */
void sink_write(struct session *session, struct transfer *sink, const uint8_t *data);
/* For a source that goes `by_mapping`. A sink that has yet to read the share then asks for chunks.
 */
void source_withdraw_share(struct session *session, struct transfer *source);
/* After this and the next flush, only copies that the GPU has been given touch its memory. */
void transfer_stop(struct session *session, struct transfer *transfer);

/* Bulk data then moves in short quanta for a while, so that the next such message waits less. */
void session_note_small_message(struct session *session);

/* A push sends the data right behind the RTS, which saves a round trip if the receive is posted.
 * If it is not, the sink drops the data, and later asks for it with a CTS. The caller probes it. */
bool source_wants_push(struct session *session, uint64_t length);
void source_push(struct session *session, struct transfer *source);
void source_push_missed(struct session *session, struct transfer *source);
void sink_expect_push(struct session *session, struct transfer *sink);

/* ---- Puts and gets that are offloaded to the provider. Nothing here outlives the link. ---- */

/* The link's abilities, such as WEFT_CAN_READ, or 0 if it cannot offload just now. */
uint32_t session_offload_abilities(const struct session *session);
/* NULL if the provider cannot register the memory. `gpu` holds it, or is NULL for the host's. */
struct weft_exposure *session_register(struct session *session, struct iovec memory,
                                       uint32_t access, const struct gpu_region *gpu);
void session_deregister(struct session *session, struct weft_exposure *registration);
/* If this returns true, `copied` will be called with the copy's token. */
bool session_offload(struct session *session, const struct weft_copy *copy);
/* Stops such a copy, which is then not reported. This may end the link. */
void session_offload_cancel(struct session *session, uint64_t token, bool write);
/* Called last by `copied`, with the bytes that were moved. */
void session_offload_done(struct session *session, bool write, uint64_t moved);
