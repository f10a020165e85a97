/* A link as the core sees it: a provider's stream of bytes, cut into frames. */
#pragma once

#include "base/base.h"
#include "path/frame.h"
#include "path/ip.h"

struct attempt;
struct contact;
struct candidacy;
struct path;

enum { PROVIDER_WHY_SIZE = 512 };

/* An open provider. */
struct provider {
    struct weft_core core;
    struct weft_provider calls;
    void *self;
    void *module;
    struct path *path;
    uint32_t links;              /* but for those beside another, which only show a death */
    bool carries;                /* data, and not only offers */
    bool warned;                 /* that it is passed over */
    char why[PROVIDER_WHY_SIZE]; /* what it last said by `fail` */
};

enum link_state {
    LINK_DIALLING,
    LINK_AWAITS_HELLO,
    LINK_AWAITS_WELCOME,
    LINK_AWAITS_PROOF,
    LINK_REFUSED, /* until the dialler has read why */
    LINK_PROVEN,  /* until the lower GUID chooses it */
    LINK_OFFERED, /* by way of a proven one, and on trial */
    LINK_BESIDE,  /* kept beside the one that it brought about, to show the peer's death */
    LINK_LIVE,    /* it carries the session, or is one of its rails */
    LINK_DEAD,
};

struct link {
    struct provider *provider;
    struct weft_link *handle;
    enum link_state state;
    struct contact *contact;     /* NULL on an accepted link until it is live */
    struct attempt *attempt;     /* on a dialled link, until then */
    struct candidacy *candidacy; /* until then */
    struct link *partner;        /* an offered link's proven one, and the reverse, until then */
    struct list place; /* among the unproven, the offered, a contact's companions, or the dead */
    bool abrupt;       /* how it is to be disconnected */
    uint64_t deadline;
    struct weft_route route;

    struct {
        uint8_t prefix[FRAME_PREFIX];
        uint8_t *head; /* a head that comes in pieces is put together here */
        uint32_t have, head_length;
        uint32_t payload_left;
        uint64_t transfer, offset; /* where the payload belongs; the session's */
    } in;

    struct {
        struct iovec rest[2]; /* of a frame that the provider took only in part */
        uint32_t flags;
        const void *owner; /* of the memory that `rest` points into; NULL if it is the link's */
        uint8_t *copy;
        size_t copy_size;
        bool blocked;
        uint8_t head[48]; /* of a chunk or an acknowledgement; the session's */
    } out;

    uint64_t bytes_sent, bytes_received;
};

/* Fills in the calls upward that concern frames. */
void link_offer_calls(struct weft_core *core);

/* NULL without memory. The handle is set by link_adopt(). */
struct link *link_create(struct provider *provider, const struct weft_route *route,
                         enum link_state state);
void link_adopt(struct link *link, struct weft_link *handle);

/* Nothing more is heard from it. It is freed later, when its provider is not at work. */
void link_drop(struct link *link);
void link_free(struct link *link);

/* Sends a frame on a link that is not blocked, and says whether all was taken. If not, the link is
 * blocked and keeps pointing into the parts, which belong to `owner`, until it has sent the rest.
 */
bool link_send(struct link *link, const struct iovec *parts, size_t count, uint32_t flags,
               const void *owner);
/* Sends a copy of a frame, even if the link is blocked. */
void link_post(struct link *link, const void *head, size_t length);
/* Makes the link stop pointing into memory of `owner`. */
void link_disown(struct link *link, const void *owner);

/* "10.0.0.7:20011 via eth0" */
struct phrase route_phrase(const struct path *path, const struct weft_route *route);

struct phrase link_phrase(const struct link *link);

static inline struct path *path_of_link(const struct link *link)
{
    return link->provider->path;
}

/* Whether a put that is under way when it ends may yet take effect. */
static inline bool link_is_unfenced(const struct link *link)
{
    return (link->handle->abilities & (WEFT_ONE_SIDED | WEFT_FENCES)) == WEFT_ONE_SIDED;
}

/* The provider's words for its last failure, which this uses up, or else the errno's. */
void provider_explain(struct provider *provider, int error, struct text *text);
