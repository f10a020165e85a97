/* The structs behind link.h. */
#pragma once

#include "link/link.h"

enum { MESSAGE_HEADER = 16 }; /* added to the byte counts for each direct message */

struct provider {
    struct weft_core core;
    struct weft_provider calls;
    void *self;
    void *module;
    struct providers *all;
    uint32_t links;              /* that are open, and not idle */
    bool carries;                /* data, and not only handshakes and offers */
    char why[PROVIDER_WHY_SIZE]; /* what it last said by `fail` */
};

/* A batch is the records of one call of the provider. It may run over by a short last record. */
enum {
    BATCH_MAX = 1 << 20,
    BATCH_TAIL = 4096,
    SEALED_SIZE = BATCH_MAX + BATCH_TAIL + TLS_OVERHEAD_MAX,
};

/* What an endpoint's encrypted links share. */
struct encryption {
    struct sealer *sealer;
    uint8_t *sealed, *opened; /* for the records of one send, and the plaintext of one record */
    struct list watched;      /* links that may have stalled or failed */
    struct timer timer;
    uint64_t bad_records;
};

/* Records that the provider has yet to take. */
struct backlog {
    uint8_t *bytes;
    size_t start, end;
};

/* A record that comes in pieces. */
struct partial_record {
    uint8_t *bytes; /* once the header is whole */
    uint32_t have, length;
    uint8_t header[TLS_HEADER];
    bool is_late; /* it was incomplete at the last check for stalls */
};

struct link_tls {
    struct traffic_keys sending, receiving; /* each with CIPHER_NONE while that way is plain */
    enum cipher cipher;                     /* for its data, after the handshake */
    uint32_t quiet;                         /* checks for stalls since it last sent data */
    uint8_t ping;                           /* names the pings that follow that data */
    bool answered;                          /* the peer has answered one of those pings */
    bool padded;                            /* the last record that it sent was padding */
    bool congested; /* the provider has not taken a long send whole since it last blocked */
    int error;      /* of a send */
    struct backlog backlog;
    struct partial_record partial;
    struct list watched_node;
};

struct providers {
    struct base *base;
    const struct provider_events *events;
    void *owner;
    struct guid guid;
    struct provider list[PROVIDERS_MAX]; /* self, and then the best first */
    uint32_t count;
    char absent[2 * PROVIDER_WHY_SIZE]; /* a line "NAME: why" for each that is not open */
    struct provider *busiest;           /* this and the next four: see providers_progress() */
    uint32_t busy_streak;
    uint64_t last_full_poll, next_full_poll;
    uint64_t last_memory_poll; /* the `now` that is passed to providers with direct links */
    bool only_memory;
    struct provider *direct; /* the one that has direct links now, or NULL */
    uint64_t idle_until;     /* until then, a poll needs only its `peek` */
    uint32_t links;
    struct list closed_links;
    struct timer progress_timer, reap_timer;
    struct encryption encryption;
};

struct link {
    struct provider *provider;
    struct weft_link *handle;
    const struct link_handlers *handlers; /* NULL once it is closed */
    void *owner;
    struct byte_counts bytes;

    struct {
        uint8_t prefix[FRAME_PREFIX];
        uint8_t *head; /* a head that comes in pieces is put together here */
        uint32_t have, head_length;
        uint32_t payload_left;
        uint64_t token, offset;
        bool visible; /* see link_expect_payload() */
    } in;

    struct {
        bool blocked;
        uint32_t flags;
        struct iovec rest[2]; /* of a frame that the provider took only in part */
        const void *owner;    /* of the memory that `rest` points into; NULL if it is the link's */
        uint8_t *copy;
        size_t copy_size;
        uint8_t head[PAYLOAD_HEAD_MAX]; /* of a frame with a payload */
    } out;

    struct link_tls tls;
    bool idle, discounted, abrupt;
    struct list closed_node;
    struct weft_route route;
};

static inline struct pool *pool_of(const struct link *link)
{
    return &link->provider->all->base->pool;
}

/* provider.c. On failure provider->why says why. */
void providers_init(struct providers *providers);
int provider_open(struct providers *providers, struct provider *provider,
                  const struct weft_provider *calls);

/* frames.c */
/* Fills in the provider's calls upward that concern one link. */
void frames_set_calls(struct weft_core *core);
/* Counts a message that has arrived, and returns its link if that takes messages. */
struct link *link_of_message(const struct weft_message *message);
void frames_free(struct link *link);
/* The link's next bytes, and those that have been written to a place that it gave. */
void frames_received(struct link *link, const uint8_t *bytes, size_t length);
void frames_landed(struct link *link, size_t length);
/* Where the next `length` bytes belong, if that is one piece that the program may not read yet. */
uint8_t *frames_private_place(struct link *link, size_t length);
/* From the pool. Without memory it fails the link, and returns NULL. */
void *frames_take_memory(struct link *link, size_t size);
/* Blocks a link that has no frame to finish. */
void frames_block(struct link *link);
/* What is left of posted frames, which the caller now sends. The link stays blocked. */
struct iovec frames_take_rest(struct link *link);

/* encryption.c */
int encryption_open(struct providers *providers);
void encryption_close(struct providers *providers);
/* Returns how much it has sealed. Some of that may wait in the backlog. */
size_t encryption_send(struct link *link, const struct iovec *parts, size_t count, uint32_t flags);
/* Sends the backlog, and says whether all of it has gone. */
bool encryption_flush(struct link *link);
/* Returns how much it has taken, which is less if the link ends or turns plain. */
size_t encryption_receive(struct link *link, const uint8_t *bytes, size_t length);
/* Where the rest of a record, or of its header, belongs; and that some has been written there. */
struct iovec encryption_place(struct link *link);
void encryption_landed(struct link *link, size_t length);
void encryption_free(struct link *link);

static inline bool encryption_is_blocked(const struct link *link)
{
    return link->tls.backlog.bytes || link->tls.error;
}
