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

    bool idle, discounted, abrupt;
    struct list closed_node;
    struct weft_route route;
};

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
