/* What the files of the session layer share. Each calls only those that are listed before it. */
#pragma once

#include "connect/connect.h"
#include "session/session.h"

enum session_frame {
    FRAME_RECORDS = FRAME_FIRST_OF_SESSION,
    FRAME_ACK = 17,
    FRAME_CHUNK = 18,
    FRAME_EVICT = 19,
    FRAME_EVICT_AGREED = 20,
};

/* The headers of a session's frames. docs/wire-format.md gives the layouts. */
enum {
    FRAME_FLAGS_AT = 9,
    FRAME_EPOCH_AT = 12,
    FRAME_NUMBER_AT = 16,
    FRAME_ACK_AT = 20,
    FRAME_HEADER = 24,
    ACK_WANTED = 1 << 0,

    CHUNK_SINK_AT = 24,
    CHUNK_SOURCE_AT = 32,
    CHUNK_OFFSET_AT = 40,
    CHUNK_HEADER = 48,
    CHUNK_ZERO_COPY = 1 << 0,
    CHUNK_PUSHED = 1 << 1,
};

/* A copy record's flags. */
enum copy_step { COPY_FETCH = 1, COPY_WRITTEN = 2, COPY_RESEND_CTS = 3, COPY_MAP = 4 };

/* Once a receiver owes an ack for this many bytes, it sends one without waiting for a frame. */
enum { ACK_THRESHOLD = 256 << 10 };

/* A frame of records: first a batch that is being filled, then a copy for replay until acked. */
struct frame {
    struct list node;
    uint32_t number;
    uint32_t length, capacity;
    uint8_t bytes[];
};

/* What this side has yet to send for its link to be evicted. */
enum evict_step { EVICT_NONE, EVICT_REQUEST, EVICT_AGREE };

struct session {
    struct connection *connection;
    struct link *link;    /* its primary link, or NULL */
    struct link *direct;  /* the same, while records can be injected: see direct.c */
    uint32_t epoch;       /* counts the primary links that it has had */
    uint32_t heard_epoch; /* of the last frame from the peer, or 0 */
    uint32_t expected;    /* the number of the next frame from the peer */
    struct sessions *all;
    weft_peer number;
    enum session_state state;
    uint32_t eager_limit;
    uint32_t chunk_epoch; /* of the last link that it sent a chunk on */
    struct credit_limits limits[CREDIT_TYPES];

    struct list log;      /* the replay log: frames that are not acked */
    struct frame *unsent; /* the first that the present link has not had */
    struct frame *batch;  /* the last, if no link has had it yet */
    size_t unacked_bytes;
    uint32_t next_number;
    uint32_t sent;         /* frames before this have been offered to a link */
    struct list unwritten; /* pending entries that complete when their frame has been written */
    struct list pending_flows, source_flows;
    bool retry_pending;
    bool unlogged; /* since the last attach, the log has not kept all that is unacked */
    bool closing, said_goodbye;
    bool heard_by_peer;     /* proved by its ack, or by a message that bypassed its log */
    uint8_t log_stalls;     /* links in a row that broke before `stalled_frame` arrived */
    uint16_t ack_requested; /* see session_request_ack() */
    uint32_t stalled_frame;
    uint32_t stalled_since; /* in seconds */
    struct list dirty_node;
    uint64_t burst_flush;   /* the value of `flushes` when the last burst began */
    uint32_t burst;         /* its sends */
    uint32_t before_chunks; /* the frames before this went ahead of the link's first chunk */

    uint32_t ack_owed;   /* bytes received since the last ack */
    uint32_t bulk_bytes; /* sent since rails were last considered */
    /* How long operations have been pending. While any is, the time now must be added. */
    uint64_t blocked;
    struct list ack_node;

    struct list transfers;
    uint32_t sinks;        /* among them */
    uint32_t next_rail;    /* counts chunks, to stripe them */
    struct transfer *push; /* the source whose data follows the batch */
    uint64_t pushed_sink;  /* the id of the sink that waits for the peer's push */
    uint32_t push_pause;   /* so many more messages wait for a CTS, since a push was wasted */

    uint32_t unfenced_puts; /* under way on a link whose end would leave their outcome unknown */
    enum evict_step evict_step;

    int status;
    struct timer close_timer;
    struct running_clock close_clock;
    char *why; /* may be NULL */

    _Alignas(max_align_t) uint8_t peer[];
};

struct sessions {
    struct base *base;
    const struct session_events *up;
    void *owner;
    struct connector *connector;
    struct providers *providers;

    struct table_entry *table; /* in the order of the peers' numbers */
    uint32_t in_place;         /* so many entries have their number as their index */
    uint32_t count, capacity, live, ranks;
    uint32_t dropped, kept;  /* entries in all, and those that stayed the last time */
    weft_peer *kept_numbers; /* of those; later entries have consecutive numbers */
    struct index unused;     /* peers with an address and no session, by GUID */
    struct index aliases;    /* see alias.c */
    weft_counts former;      /* of the sessions that are gone */

    struct credit_pool pools[CREDIT_TYPES];
    bool warned_of_rts;
    bool saw_small_message;     /* since the last chunk */
    uint64_t short_quantum_for; /* so many more bytes of chunks */

    struct list dirty;        /* sessions with something to send, or that must end */
    struct list flush_end;    /* marks where a flush stops, since a session may stay dirty */
    uint64_t flushes;         /* the sends between two flushes are a burst */
    uint32_t unbatched_sends; /* how many more sends of bursts are not held */
    struct list owing_acks;
    struct timer ack_timer;
};

static inline struct session *session_of(const struct link *link)
{
    return connection_owner(link_owner(link));
}

static inline struct peer *peer_of(const struct session *session)
{
    return (struct peer *)(void *)session->peer;
}

static inline void session_mark_dirty(struct session *session)
{
    list_append_once(&session->all->dirty, &session->dirty_node);
}

static inline struct transfer *first_source(const struct flow *flow)
{
    return CONTAINER_OF(flow->sources.next, struct transfer, flow_node);
}

/* Frame numbers wrap. */
static inline bool number_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

/* state.c */
/* Fills in the GUID, host and rank. */
void session_identify(const struct session *session, weft_peer_report *report);
/* The session ends at the next flush. */
PRINTF(3) void session_fail(struct session *session, int status, const char *format, ...);
COLD void session_finish_closing(struct session *session);
void session_close(struct session *session);

/* direct.c */
void direct_on_message(struct link *link, const struct weft_message *message);

/* log.c */
/* Fills in a frame's header, which acks all that has arrived. */
void frame_stamp(struct session *session, uint8_t *head, uint32_t kind_and_flags,
                 size_t head_length, size_t payload_length, uint32_t number);
/* Sends a frame that is only a header. */
void frame_post(struct session *session, uint32_t kind_and_flags);
void log_send_next(struct session *session, struct link *link, bool more);
void log_send_reserved(struct session *session, uint8_t *record);
/* Calls `written` for the frames that the link has taken whole. */
void log_note_written(struct session *session, bool blocked);
void log_acknowledge(struct session *session, uint32_t ack);
/* On a direct link: drops the frames that have been written, and lets records bypass the log if
 * that leaves it empty. */
void log_settle_direct(struct session *session);
/* Starts again from the oldest frame that is not acked. False if the peer lacks an older one. */
bool log_rewind(struct session *session, uint32_t expected);
void log_clear(struct session *session);

/* flow.c */
NOINLINE void flows_emit_pending(struct session *session);

/* copy.c */
/* Takes that step, or one that was put off, unless an unfenced put is under way. */
COLD void session_evict(struct session *session, enum evict_step step);
bool copy_is_worthwhile(struct session *session, struct transfer *transfer);
bool copy_may_map(const struct session *session, const struct transfer *transfer);
/* Returns the remote key, which is empty on failure. */
struct iovec copy_register(struct session *session, struct transfer *transfer, uint32_t access);
void copy_deregister(struct session *session, struct transfer *transfer);
/* Returns 0 or an errno. */
int copy_post(struct session *session, struct transfer *transfer, uint64_t offset, uint64_t length,
              struct iovec key);

/* stall.c. A transfer that one of these returns false for has failed, and is gone. */
/* Before the CPU touches the transfer's memory up to `end`. */
bool transfer_probe(struct session *session, struct transfer *transfer, uint64_t end);
/* Before the first chunk on a link. */
bool source_take_lead(struct session *session, struct transfer *source);
/* A new link starts from the frame `resume`. The session fails if its log is stuck. */
void stalls_count(struct session *session, uint32_t resume);

/* staged.c */
/* Whether its next chunk is in host memory. */
bool staged_is_ready(const struct transfer *source);
/* For a flow whose first source is in GPU memory. Returns whether that is ready. */
bool staged_read_ahead(struct flow *flow);
void staged_free_sent(struct session *session, struct transfer *source);

/* source.c */
/* These two are for both ends. */
void transfer_begin(struct session *session, struct transfer *transfer);
void quantum_count_chunk(struct sessions *all, size_t length);
void source_halt(struct session *session, struct transfer *source);
void source_copied(struct session *session, struct transfer *source, int error);
NOINLINE void source_send_push(struct session *session);
/* Sends a bounded number of chunks, and says whether more could be sent at once. */
NOINLINE bool sources_send(struct session *session);

/* sink.c */
void sink_copied(struct session *session, struct transfer *sink, int error);
void sink_on_gpu_change(struct session *session, struct transfer *sink);
bool sink_on_copy_record(struct session *session, struct record *record);
bool sink_on_chunk(struct link *link, const uint8_t *head, size_t length);
struct iovec sink_place(struct link *link, uint64_t id, uint64_t offset);
void sink_landed(struct link *link, uint64_t id, uint64_t offset, size_t length);

/* transfer.c */
void transfers_suspend(struct session *session);
void transfers_resume(struct session *session);

/* inbound.c */
void inbound_init(struct sessions *all);
void inbound_frame(struct link *link, const uint8_t *head, size_t length);

/* table.c: these three create a session, and return NULL if they may not or cannot. */
struct connection *table_find(void *sessions, const struct guid *guid);
struct connection *table_by_rank(void *sessions, uint32_t rank);
struct connection *table_accept(void *sessions, const struct guid *guid);
bool table_merge(void *session, struct connection *known);
/* The peer that takes over a session that is ending, or NULL if it is not an alias. */
struct peer *table_successor(const struct session *session);
/* Destroys a session that has ended, if its peer has been removed. */
void table_release(struct session *session);
void table_destroy(struct sessions *all);
