/* weft: messages and one-sided operations between processes. These rules hold for every function,
 * unless its comment says otherwise.
 *
 * Buffers. They stay the caller's: weft keeps no pointer to an argument after the call, and the
 *          caller frees nothing that weft returns. But a call that "starts" an operation owns its
 *          data from when it returns WEFT_OK until weft_poll() reports it with its `context`,
 *          exactly once. A call that fails has started nothing. Options and gather lists are
 *          always copied. An operation above eager_limit fails with WEFT_ERR_BUFFER if its memory,
 *          or the peer's, cannot be read or written. Shorter ones may fault, as memcpy() would.
 * Threads. Any thread may call at any time, beside any other call; with keeper=off, calls on one
 *          endpoint must not overlap. A handler may make any call that does not "block". A signal
 *          handler may not call, and a thread must not be canceled inside a call.
 * Errors.  An int that is negative is a weft_status, and weft_last_error() explains it in full.
 *          Any call may give WEFT_ERR_ARGUMENT, WEFT_ERR_MEMORY or WEFT_ERR_STATE, and its comment
 *          names all others. "Peer errors" are WEFT_ERR_UNREACHABLE, WEFT_ERR_REFUSED,
 *          WEFT_ERR_PEER_LEFT and WEFT_ERR_PEER_LOST. Once an operation has started, its errors
 *          come in its event. weft_peer_remove(), weft_peer_abort(), weft_cancel() and
 *          weft_set_deadline() name those that they cause in other calls.
 * Bounds.  With the setting max_queued, a call that starts a send, put, get or atomic gives
 *          WEFT_ERR_FULL if it would queue behind that much. WEFT_EVENT_ROOM follows later.
 * Growth.  Later releases may add statuses, flags, kinds, and fields to the structs that begin with
 *          `struct_size`. Start those from their _INIT macro, or from zeros and their size. A flag
 *          or field that the library does not know is WEFT_ERR_ARGUMENT if you set it, and is left
 *          as it was if you ask for it. */
#ifndef WEFT_H
#define WEFT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of this header. weft_version() gives the library's. */
#define WEFT_VERSION_MAJOR 2
#define WEFT_VERSION_MINOR 0

#define WEFT_API __attribute__((visibility("default")))

typedef struct weft_endpoint weft_endpoint;
typedef uint32_t weft_peer; /* counts from 0 in each endpoint, and is never reused */
typedef uint64_t weft_key;  /* names a region; never 0; may be sent to peers as it is */

#define WEFT_ANY_PEER UINT32_MAX
#define WEFT_ANY_TAG UINT64_MAX /* in a receive or probe without WEFT_MASKED */
#define WEFT_NO_RANK UINT32_MAX
#define WEFT_FOREVER (-1) /* as is any negative timeout */

enum {
    WEFT_CHANNELS = 256,           /* channels are 0 to 255 */
    WEFT_GATHER_MAX = 1024,        /* entries in a gather list */
    WEFT_ADDRESS_MAX = 1024,       /* bytes in an address, with its terminator */
    WEFT_PACKED_ADDRESS_SIZE = 64, /* bytes in every packed address */
};

typedef enum weft_status {
    WEFT_OK = 0,
    WEFT_ERR_ARGUMENT = -1,
    WEFT_ERR_MEMORY = -2,
    WEFT_ERR_STATE = -3, /* not allowed now: blocking in a handler, use after fork, a second join */
    WEFT_ERR_SYSTEM = -4,
    WEFT_ERR_UNSUPPORTED = -5,
    WEFT_ERR_SETTING = -6,
    WEFT_ERR_PORTS = -7,   /* no free port in the range */
    WEFT_ERR_ADDRESS = -8, /* an address that is damaged, or of a later format */
    WEFT_ERR_UNREACHABLE = -9,
    WEFT_ERR_REFUSED = -10, /* the peer answered, but will not have this endpoint */
    WEFT_ERR_PEER_LEFT = -11,
    WEFT_ERR_PEER_LOST = -12,
    WEFT_ERR_TIMEOUT = -13,
    WEFT_ERR_TRUNCATED = -14,
    WEFT_ERR_CANCELED = -15,
    WEFT_ERR_NOT_FOUND = -16,
    WEFT_ERR_KEY = -17,         /* no such region, or no longer */
    WEFT_ERR_RANGE = -18,       /* outside the region, or a misaligned atomic */
    WEFT_ERR_ACCESS = -19,      /* the region was registered without that right */
    WEFT_ERR_UNCERTAIN = -20,   /* it was given up, but may yet take effect */
    WEFT_ERR_BUFFER = -21,      /* a large buffer cannot be read or written, here or at the peer */
    WEFT_ERR_FULL = -22,        /* max_queued bytes wait for this peer already */
    WEFT_ERR_TOO_LONG = -23,    /* an active message is above the peer's max_active */
    WEFT_ERR_INTERRUPTED = -24, /* by weft_wake() or a signal: see weft_set_deadline() */
} weft_status;

/* ---- Options and events ---- */

enum weft_flag {
    WEFT_IMMEDIATE = 1 << 0,  /* send, active send: carry options.immediate to the receiver */
    WEFT_SYNC = 1 << 1,       /* send: complete only once a receive has matched it */
    WEFT_MASKED = 1 << 2,     /* receive, probe: compare only the tag bits set in options.mask */
    WEFT_CLAIM = 1 << 3,      /* probe: reserve the message for a receive with options.claim */
    WEFT_NOTIFY = 1 << 4,     /* put: WEFT_EVENT_NOTICE at the target, with options.immediate */
    WEFT_EARLY = 1 << 5,      /* put, send: complete as soon as the buffer is reusable */
    WEFT_QUIET = 1 << 6,      /* put, get, atomic, active send: no event if it succeeds */
    WEFT_TRY = 1 << 7,        /* active send: at once and with no event, or else not at all */
    WEFT_DELIVERED = 1 << 8,  /* send: complete only once the peer's endpoint has all of it */
    WEFT_CANCELABLE = 1 << 9, /* send, active send, put, receive: see weft_cancel() */
};

/* NULL stands for WEFT_OPTIONS_INIT. A flag that the call does not know is WEFT_ERR_ARGUMENT. */
typedef struct weft_options {
    uint32_t struct_size;
    uint32_t flags;
    uint64_t mask;
    uint64_t immediate;
    uint64_t claim;  /* receive: take this claimed message, whatever peer, channel and tag say */
    weft_key region; /* a region here that holds the local buffers, or 0; GPU memory needs it */
} weft_options;
#define WEFT_OPTIONS_INIT                                                                          \
    {                                                                                              \
        sizeof(weft_options), 0, 0, 0, 0, 0                                                        \
    }

/* Later releases may add kinds: skip those that you do not know. A peer's "left" or "lost" comes
 * after its messages, unless the program goes on polling without receiving them. */
enum weft_event_kind {
    WEFT_EVENT_SEND = 1, /* tagged or active */
    WEFT_EVENT_RECV = 2,
    WEFT_EVENT_PUT = 3,
    WEFT_EVENT_GET = 4,
    WEFT_EVENT_ATOMIC = 5,
    WEFT_EVENT_FLUSH = 6,
    WEFT_EVENT_NOTICE = 7,       /* a peer's put has landed; `tag` is the region's key */
    WEFT_EVENT_ACTIVE = 8,       /* seen only by handlers */
    WEFT_EVENT_PEER_JOINED = 9,  /* the first link to a peer other than oneself is up */
    WEFT_EVENT_PEER_LEFT = 10,   /* it said goodbye; `status` is WEFT_OK */
    WEFT_EVENT_PEER_LOST = 11,   /* it died or cannot be reached; `status` is the peer error */
    WEFT_EVENT_ROOM = 12,        /* after WEFT_ERR_FULL: half of the peer's queue has drained */
    WEFT_EVENT_CLOSED = 13,      /* after WEFT_SHUTDOWN_ALL: weft_close() will not block */
    WEFT_EVENT_PEER_MERGED = 14, /* the peer `value`, added by host:port, has turned out to be it */
};

/* Used in arrays, so its size is fixed for good. */
typedef struct weft_event {
    void *context;        /* as given to the call; NULL for notices and peer events */
    uint64_t tag;         /* the sender's */
    uint64_t length;      /* bytes moved */
    uint64_t full_length; /* bytes sent: more than `length` after WEFT_ERR_TRUNCATED */
    uint64_t value;       /* the immediate data, or what an atomic found */
    uint64_t claim;       /* from a probe with WEFT_CLAIM */
    weft_peer peer;
    int32_t status; /* a weft_status */
    uint16_t kind;  /* a weft_event_kind */
    uint16_t channel;
    uint32_t flags; /* WEFT_IMMEDIATE if the sender gave `value` */
    __extension__ union {
        uint64_t reserved[2];
        __extension__ struct {
            void *peer_context; /* from weft_peer_set_context(), or NULL */
            /* NULL unless it has failed. It lasts until this thread's next failed event. */
            const char *explanation;
        };
    };
} weft_event;

/* ---- Endpoints ---- */

/* Opens an endpoint. `settings` is NULL or like "if_include=eth0 ports=20000-20099", and overrides
 * WEFT_<NAME> in the environment. Errors: WEFT_ERR_SETTING, WEFT_ERR_PORTS, WEFT_ERR_SYSTEM. */
WEFT_API int weft_open(const char *settings, weft_endpoint **endpoint);

/* Blocks for up to close_timeout to finish what was started towards peers and say goodbye, and
 * frees the endpoint, if not NULL. No other call on it may overlap or follow. Every buffer and
 * region is the caller's again, and unpolled events are dropped. Errors: WEFT_ERR_TIMEOUT, or that
 * of a send or put that fails meanwhile; the endpoint is freed even so, except inside a handler.
 * With linger=on, what is unfinished has no time limit, and peers buffer unreceived messages as if
 * they had WEFT_DELIVERED. That holds for weft_peer_remove() too.
 * Without this call, exit() waits up to close_timeout for the sends that have completed. */
WEFT_API int weft_close(weft_endpoint *endpoint);

typedef enum weft_shutdown_step {
    WEFT_SHUTDOWN_ACCEPTING = 1, /* refuse endpoints that are not peers yet; all else goes on */
    WEFT_SHUTDOWN_ALL = 2,       /* also remove every peer, and add no more */
} weft_shutdown_step;

/* Takes a step towards closing, without blocking. After WEFT_SHUTDOWN_ALL, poll until
 * WEFT_EVENT_CLOSED, which is the last event and has the status that weft_close() will return. */
WEFT_API int weft_shutdown(weft_endpoint *endpoint, weft_shutdown_step step);

/* Writes the endpoint's address, one printable word. Whoever holds it may connect. */
WEFT_API int weft_address(weft_endpoint *endpoint, char address[WEFT_ADDRESS_MAX]);

/* The same in binary, with only the best few candidates. It may wait to resolve a long name in
 * `advertise`. Errors: WEFT_ERR_SETTING. */
WEFT_API int weft_address_packed(weft_endpoint *endpoint, uint8_t packed[WEFT_PACKED_ADDRESS_SIZE]);

typedef struct weft_job {
    uint32_t struct_size;
    uint32_t rank, size;
    uint32_t local_rank, local_size; /* among the ranks on this host */
} weft_job;
#define WEFT_JOB_INIT                                                                              \
    {                                                                                              \
        sizeof(weft_job), 0, 0, 0, 0                                                               \
    }

/* Blocks until all ranks of the job have come, which become peers 0 to size-1. No peer may be added
 * before it returns. It finds the launcher by itself; with none, it is a job of one.
 * Errors: WEFT_ERR_SETTING, WEFT_ERR_PORTS, WEFT_ERR_TIMEOUT, WEFT_ERR_SYSTEM, WEFT_ERR_ADDRESS,
 * WEFT_ERR_UNSUPPORTED, peer errors. */
WEFT_API int weft_join(weft_endpoint *endpoint, weft_job *job);

/* Blocks until every rank of the joined job has called it as often. It flushes nothing. After
 * WEFT_ERR_TIMEOUT or WEFT_ERR_INTERRUPTED, the next call goes on with the same barrier. Only one
 * thread may be in it. Errors: peer errors, at every rank, if a rank has ended before it came. */
WEFT_API int weft_barrier(weft_endpoint *endpoint);

/* ---- Peers ---- */

/* Names a peer by its address, or by the "host:port" of an endpoint with the same `key` setting.
 * Nothing is connected until first use. An address that is known, one's own included, gives the
 * same peer again until that is removed. A host:port may turn out to be a peer that has a number
 * already. Then WEFT_EVENT_PEER_MERGED says so, every call takes either number, and events give
 * the one that it had first. Its sends keep their order across both numbers from then on.
 * Errors: WEFT_ERR_ADDRESS, WEFT_ERR_SETTING. */
WEFT_API int weft_peer_add(weft_endpoint *endpoint, const char *address, weft_peer *peer);

/* The same, by what weft_address_packed() wrote. Errors: WEFT_ERR_ADDRESS. */
WEFT_API int weft_peer_add_packed(weft_endpoint *endpoint,
                                  const uint8_t packed[WEFT_PACKED_ADDRESS_SIZE], weft_peer *peer);

/* Gets through one-way firewalls without weft_join, which does this with rank 0. Each of a job's
 * `size` endpoints names the same one, which then passes on their requests to connect back. That
 * one must have added all the others, and names itself. It is trusted to introduce new peers. */
WEFT_API int weft_set_broker(weft_endpoint *endpoint, weft_peer broker, uint32_t size);

/* Forgets a peer, without waiting. Receives from it, blocking ones too, end with WEFT_ERR_CANCELED,
 * and its unreceived messages are dropped. What was started towards it gets close_timeout to
 * finish, and then it is told goodbye. Otherwise that ends with WEFT_ERR_TIMEOUT, blocking calls
 * too, and the peer sees this endpoint as lost. A call that names the peer from now on, or a probe
 * that still waits for it, gives WEFT_ERR_ARGUMENT. */
WEFT_API int weft_peer_remove(weft_endpoint *endpoint, weft_peer peer);

/* The same, but nothing is finished and no goodbye is said. On return weft touches no buffer of an
 * operation with this peer. Those end with WEFT_ERR_CANCELED, and the peer sees this endpoint as
 * lost. It also takes a peer that has been removed and is still finishing. */
WEFT_API int weft_peer_abort(weft_endpoint *endpoint, weft_peer peer);

/* Sets `peer_context` for the peer's events that are polled from now on, and for its active
 * messages. Once the peer is removed, its events have NULL there, so the context may be freed
 * as soon as no handler is running with it.
 * A handler may get a peer's first message before the poll returns WEFT_EVENT_PEER_JOINED. */
WEFT_API int weft_peer_set_context(weft_endpoint *endpoint, weft_peer peer, void *context);

enum weft_peer_state {
    WEFT_PEER_IDLE = 0, /* not used yet */
    WEFT_PEER_CONNECTING = 1,
    WEFT_PEER_CONNECTED = 2,
    WEFT_PEER_LEFT = 3,
    WEFT_PEER_LOST = 4,
};

typedef struct weft_peer_report {
    uint32_t struct_size;
    uint32_t state;                      /* a weft_peer_state */
    uint64_t bytes_sent, bytes_received; /* by `provider`, headers included */
    uint32_t links;                      /* open now, handshakes included */
    uint32_t epoch;                      /* how many links have carried the session */
    uint32_t rank;     /* in this job, or else by its `rank` setting, or WEFT_NO_RANK */
    uint32_t reserved; /* 0 in this release */
    uint8_t guid[16];
    char provider[16]; /* what carries or last carried the data: "tcp", "self"; "" before that */
    char host[64];     /* as the peer calls itself; "" if unknown */
    char path[128];    /* "10.0.0.7:20011 via eth0" */
    char passed_over[512]; /* why each better provider is not used: "shm: ...; verbs: ..." */
    char cipher[16];       /* of `provider`'s link: "aes-128-gcm", "aegis-128l" or "none" */
} weft_peer_report;
#define WEFT_PEER_REPORT_INIT                                                                      \
    {                                                                                              \
        sizeof(weft_peer_report), 0, 0, 0, 0, 0, 0, 0, {0}, "", "", "", "", ""                     \
    }

/* Fills in the report, also for a peer that has left or is lost. It opens no link. */
WEFT_API int weft_peer_info(weft_endpoint *endpoint, weft_peer peer, weft_peer_report *report);

/* Decides on an endpoint that has connected and proved the key, but was not added here. Of its
 * report, `guid`, `host`, `rank`, `provider` and `path` are set. Returns NULL to accept it, a few
 * words for its WEFT_ERR_REFUSED, or "" to keep it waiting until you add or accept it. It runs on
 * any thread with the endpoint locked, so it must be quick and must not call weft. It may be asked
 * about one endpoint more than once, and is asked at once about those that wait when you set it. */
typedef const char *weft_acceptor(const weft_peer_report *newcomer, void *context);

/* Sets it, or with NULL accepts all again. On return the former one is not running. An endpoint
 * accepts from weft_open() on, so this also asks about peers whose WEFT_EVENT_PEER_JOINED has not
 * been polled, and aborts those that it does not accept. */
WEFT_API int weft_set_acceptor(weft_endpoint *endpoint, weft_acceptor *acceptor, void *context);

/* ---- Tagged messages: matched in the order sent, for each peer and channel ---- */

/* Blocks until `data` is reusable and on its way. A message above eager_limit, or one that the
 * receiver has no room for, waits for its receive. To the endpoint itself it acts as with
 * WEFT_EARLY instead. Errors: peer errors. */
WEFT_API int weft_send(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                       const void *data, size_t length);

/* Blocks until a message has arrived, and describes it in `event` unless that is NULL.
 * Errors: WEFT_ERR_TRUNCATED, if a longer one has filled the buffer; peer errors, if the peer is
 * named and none of its messages match, or if the sender ends before all of it has arrived. */
WEFT_API int weft_recv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                       void *buffer, size_t capacity, weft_event *event);

/* These two start a send. Flags: WEFT_IMMEDIATE, WEFT_SYNC, WEFT_EARLY, WEFT_DELIVERED,
 * WEFT_CANCELABLE. In the event: peer errors. Once a send with WEFT_DELIVERED has succeeded, the
 * message can be received even if the sender dies. With that or WEFT_EARLY it needs no receive,
 * unless the peer has no room: the peer buffers such messages up to its eager_memory, or a single
 * one of any size. */
WEFT_API int weft_isend(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                        const void *data, size_t length, const weft_options *options,
                        void *context);
WEFT_API int weft_isendv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                         const struct iovec *parts, size_t count, const weft_options *options,
                         void *context);

/* These two start a receive. Flags: WEFT_MASKED, WEFT_CANCELABLE. In the event: the errors of
 * weft_recv(), and WEFT_ERR_CANCELED. */
WEFT_API int weft_irecv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                        void *buffer, size_t capacity, const weft_options *options, void *context);
WEFT_API int weft_irecvv(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                         const struct iovec *parts, size_t count, const weft_options *options,
                         void *context);

/* Looks for a message that no receive has matched. Unless `timeout_ms` is 0 it blocks that long for
 * one, or WEFT_FOREVER. Returns 1 and fills `found`, or 0. Flags: WEFT_MASKED, WEFT_CLAIM.
 * Errors: peer errors, if the peer is named and none of its messages match. */
WEFT_API int weft_probe(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                        const weft_options *options, int timeout_ms, weft_event *found);

/* Ends one unfinished receive, send, put, get, atomic or flush with this context, and waits for no
 * peer. Its event is queued on return, and has one of these statuses:
 *   WEFT_ERR_CANCELED   It has no effect, and a receive has taken no message.
 *   WEFT_OK             It is too late: the message is on its way, whole.
 *   WEFT_ERR_UNCERTAIN  The message arrives whole or not at all. A put may land in part.
 * A receive that a canceled message has matched fails with WEFT_ERR_CANCELED too. A receive that
 * has matched can be canceled only if it has WEFT_CANCELABLE, and its message then waits for the
 * next. With encryption=off, the kernel may still read a large buffer afterwards, though no message
 * is made of it. WEFT_CANCELABLE on the send or put prevents that, at the price of a copy.
 * Of several with one context, receives go first. Those with WEFT_QUIET cannot be canceled.
 * Errors: WEFT_ERR_NOT_FOUND, if there is no such operation. */
WEFT_API int weft_cancel(weft_endpoint *endpoint, void *context);

/* ---- Active messages: handled in the order sent, for each peer and channel ---- */

/* Runs inside a polling, probing or blocking call on one of the caller's threads, one at a time
 * and with no lock held. `data` is aligned to 16 bytes. It and `message` are weft's, and last
 * until the handler returns. */
typedef void weft_handler(weft_endpoint *endpoint, const weft_event *message, const void *data);

/* Sets or clears a channel's handler; `context` comes back in message->context. Messages wait
 * while their channel has none. The former handler may still be running on another thread. */
WEFT_API int weft_set_handler(weft_endpoint *endpoint, uint32_t channel, weft_handler *handler,
                              void *context);

/* The same for a handler that must not wait for the program: while no call polls, the progress
 * thread runs it. It still runs alone, but beside the program's own code. It must not poll or
 * probe, since that would take the program's events. With keeper=off it is like any other. */
WEFT_API int weft_set_async_handler(weft_endpoint *endpoint, uint32_t channel,
                                    weft_handler *handler, void *context);

/* Starts a send to the peer's handler for `channel`. Flags: WEFT_IMMEDIATE, WEFT_TRY, WEFT_QUIET,
 * WEFT_CANCELABLE. In the event: peer errors, WEFT_ERR_TOO_LONG, or the peer's WEFT_ERR_MEMORY.
 * With WEFT_QUIET weft copies the data, so the buffers are reusable on return, and there is an
 * event only if the send fails. max_queued bounds the copies that wait for a slow peer. With
 * WEFT_TRY it returns 1 if the message is on its way and the buffers are reusable. It returns 0,
 * having started nothing, if there is no link or it would have to wait for credit or a batch. Then
 * send without the flag: only that connects to a peer, or tells that it is lost. */
WEFT_API int weft_send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel,
                              uint64_t tag, const struct iovec *parts, size_t count,
                              const weft_options *options, void *context);

/* ---- Registered memory and one-sided operations: unordered until a flush ---- */

enum weft_access {
    WEFT_ACCESS_GET = 1 << 0,
    WEFT_ACCESS_PUT = 1 << 1,
    WEFT_ACCESS_ATOMIC = 1 << 2,
    WEFT_ACCESS_ALL = WEFT_ACCESS_GET | WEFT_ACCESS_PUT | WEFT_ACCESS_ATOMIC,
    WEFT_ACCESS_STEADY = 1 << 3,   /* a promise that nobody writes it, which saves gets a copy */
    WEFT_ACCESS_ONE_PEER = 1 << 4, /* only for the peer in weft_memory; others get WEFT_ERR_KEY */
};

/* A buffer in GPU memory is known by options.region, or with detect_memory=on by its address. The
 * caller's streams must have finished with it before the call, and may use it again after the
 * event. A short send from it completes as with WEFT_EARLY. Atomics on it give
 * WEFT_ERR_UNSUPPORTED. A call that ends an operation early waits for the GPU's last copy. See
 * docs/gpu.md. */
enum weft_memory_kind { WEFT_MEMORY_HOST = 0, WEFT_MEMORY_CUDA = 1 };

/* Where memory lives, and how peers name it. NULL stands for WEFT_MEMORY_INIT. */
typedef struct weft_memory {
    uint32_t struct_size;
    uint32_t kind;   /* a weft_memory_kind */
    uint64_t device; /* ignored for these kinds: the driver knows it */
    weft_key
        requested_key; /* the region's key, such as one that it has on another endpoint; or 0 */
    weft_peer peer;    /* with WEFT_ACCESS_ONE_PEER */
    uint32_t reserved; /* 0 */
} weft_memory;
#define WEFT_MEMORY_INIT                                                                           \
    {                                                                                              \
        sizeof(weft_memory), WEFT_MEMORY_HOST, 0, 0, 0, 0                                          \
    }

/* Opens memory to every peer that has the key, which is random unless one is requested. It must
 * stay mapped until weft_deregister() or weft_close(). `access` holds weft_access bits;
 * WEFT_ACCESS_STEADY excludes puts and atomics.
 * Errors: WEFT_ERR_UNSUPPORTED, for an unknown kind, or one that lacks its driver or device;
 * WEFT_ERR_SYSTEM, if that driver fails; WEFT_ERR_KEY, if the requested key is in use. */
WEFT_API int weft_register(weft_endpoint *endpoint, void *base, size_t length, uint32_t access,
                           const weft_memory *memory, weft_key *key);

/* On return no peer can touch the memory; their unfinished operations fail. But a get of steady
 * memory that fails so may still have copied what is written later. For GPU memory it
 * waits until local peers have closed their mappings. Errors: WEFT_ERR_KEY; WEFT_ERR_TIMEOUT, if
 * that takes longer than peer_timeout. The region is gone even so, but do not free the memory. */
WEFT_API int weft_deregister(weft_endpoint *endpoint, weft_key key);

/* The next three start an operation `offset` bytes into the peer's region `key`. In the event:
 * WEFT_ERR_KEY, WEFT_ERR_RANGE, WEFT_ERR_ACCESS, peer errors. With WEFT_QUIET there is no event,
 * and the buffer is the caller's again after a flush. */

/* Completes once the data is visible at the target, or with WEFT_EARLY maybe before. Other flags:
 * WEFT_NOTIFY, WEFT_QUIET, WEFT_CANCELABLE. In the event also: WEFT_ERR_UNCERTAIN. After any error
 * the range's bytes are undefined. */
WEFT_API int weft_put(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
                      const void *data, size_t length, const weft_options *options, void *context);

/* Completes once the data is in `buffer`. Flags: WEFT_QUIET. */
WEFT_API int weft_get(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
                      void *buffer, size_t length, const weft_options *options, void *context);

typedef enum weft_atomic_op {
    WEFT_ADD32 = 1,
    WEFT_ADD64 = 2,
    WEFT_SWAP32 = 3,
    WEFT_SWAP64 = 4,
    WEFT_COMPARE_SWAP32 = 5, /* stores `operand` if it finds `compare` */
    WEFT_COMPARE_SWAP64 = 6,
} weft_atomic_op;

/* Done by the target's CPU on a naturally aligned word, so the target may use C11 atomics on it
 * too. What it found goes to the event's `value`, and to `found`, its buffer, unless that is NULL.
 * On a word of 32 bits, the upper halves of `operand` and `compare` are ignored, and that of what
 * it found is 0. Atomics towards one peer take effect in the order started. Flags: WEFT_QUIET. */
WEFT_API int weft_atomic(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
                         weft_atomic_op op, uint64_t operand, uint64_t compare, uint64_t *found,
                         const weft_options *options, void *context);

/* Blocks until every put, get and atomic started so far towards `peer` (or WEFT_ANY_PEER: all) has
 * taken effect. Errors: the first of theirs that no event or flush has reported yet. */
WEFT_API int weft_flush(weft_endpoint *endpoint, weft_peer peer);

/* Starts a flush, whose event has that error. It takes no flags. */
WEFT_API int weft_iflush(weft_endpoint *endpoint, weft_peer peer, const weft_options *options,
                         void *context);

/* ---- Progress ---- */

/* Moves data, runs handlers, and returns how many events it wrote. Unless `timeout_ms` is 0 it
 * blocks that long, or WEFT_FOREVER, for an event, a handler to run or weft_wake(). An event that
 * failed is the last of its batch, and weft_last_error() explains it. */
WEFT_API int weft_poll(weft_endpoint *endpoint, weft_event *events, size_t capacity,
                       int timeout_ms);

/* Returns a descriptor for the caller's event loop, which the endpoint owns: do not read or close
 * it. When it is readable, call weft_poll() with a timeout of 0 until that returns 0.
 * Errors: WEFT_ERR_SYSTEM. */
WEFT_API int weft_descriptor(weft_endpoint *endpoint);

/* Ends one waiting weft_poll(), or else the next, and makes the descriptor readable. Safe in a
 * signal handler, and beside other calls even with keeper=off. */
WEFT_API int weft_wake(weft_endpoint *endpoint);

enum weft_interruption {
    WEFT_BY_WAKE = 1 << 0,   /* weft_wake() ends the call that waits, or else the next to wait */
    WEFT_BY_SIGNAL = 1 << 1, /* so does a signal whose handler runs on its thread while it waits */
};

/* Limits this thread's blocking calls on this endpoint, until it is called again. Once `timeout_ms`
 * from now has passed, they stop waiting and give WEFT_ERR_TIMEOUT. With `interruptions`, they may
 * give WEFT_ERR_INTERRUPTED. WEFT_FOREVER and 0 lift both. With WEFT_BY_SIGNAL, active messages'
 * handlers run with signals blocked while a call waits.
 * A send or receive that ends so is canceled, as with WEFT_CANCELABLE, and a send that may still
 * arrive gives WEFT_ERR_UNCERTAIN instead. A flush leaves its operations running. weft_poll() and
 * weft_probe() return 0 at the deadline. weft_close() aborts the peers that it waits for.
 * weft_join() keeps the deadline, but is not interrupted. */
WEFT_API int weft_set_deadline(weft_endpoint *endpoint, int timeout_ms, uint32_t interruptions);

/* ---- Support ---- */

typedef struct weft_counts {
    uint32_t struct_size;
    uint32_t peers; /* that are added or accepted, and not gone yet; 1 for a peer */
    /* These four only grow. An endpoint's include its former peers. */
    uint64_t bytes_sent, bytes_received; /* by all providers, headers included */
    uint64_t resumes;                    /* times that a new link has taken over a session */
    uint64_t
        blocked_ns; /* time in which operations lacked a link, credit or room; summed by peer */
    uint64_t
        queued_operations; /* unfinished sends, puts, gets and atomics that max_queued counts */
    uint64_t queued_bytes; /* what it counts for them */
    uint64_t unreceived;   /* messages that wait here for a receive or a handler */
    /* The rest are the endpoint's, also in a peer's counts. */
    uint64_t unpolled_events;
    uint64_t waited_ns;     /* time that blocking calls have waited, summed over threads */
    uint64_t memory;        /* bytes that it holds */
    uint64_t bad_records;   /* links that ended because their bytes were altered on the way */
    uint64_t registrations; /* times that memory was registered with an RDMA card */
} weft_counts;
#define WEFT_COUNTS_INIT                                                                           \
    {                                                                                              \
        sizeof(weft_counts), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0                                 \
    }

/* Fills in the counts of a peer that has not been removed, or with WEFT_ANY_PEER the endpoint's. */
WEFT_API int weft_counters(weft_endpoint *endpoint, weft_peer peer, weft_counts *counts);

enum weft_log_level { WEFT_LOG_OFF = 0, WEFT_LOG_WARN = 1, WEFT_LOG_INFO = 2, WEFT_LOG_DEBUG = 3 };

/* Takes one line, without prefix or newline. It runs on any thread, one call at a time, and maybe
 * with an endpoint locked. So it must be quick and must not call weft. */
typedef void weft_logger(enum weft_log_level level, const char *line, void *context);

/* Sends the log lines of all this process's endpoints to `logger`, or with NULL to stderr again.
 * The setting `log` still chooses the lines. On return the former logger is not running. */
WEFT_API void weft_set_logger(weft_logger *logger, void *context);

/* A few static words for a weft_status. */
WEFT_API const char *weft_strerror(int status);

/* This thread's last failure in full: what was tried, what happened and what to do. The text is
 * weft's, and lasts until this thread's next failure. */
WEFT_API const char *weft_last_error(void);

/* Writes the endpoint's state as snprintf() would, and returns the length needed. Each line is one
 * of "setting NAME=VALUE (SOURCE)", "interface NAME ADDRESS (REMARK)", "listen ADDRESS:PORT",
 * "provider NAME: WORDS", "counter NAME=NUMBER", "peer NUMBER WORDS" and "waiting NUMBER WORDS",
 * where that peer may be "any"; later releases may add others. With no endpoint, lists every
 * setting as "NAME<tab>DEFAULT<tab>HELP". */
WEFT_API int weft_describe(weft_endpoint *endpoint, char *text, size_t capacity);

/* "MAJOR.MINOR.PATCH", static. */
WEFT_API const char *weft_version(void);

#ifdef __cplusplus
}
#endif
#endif
