/* The providers of an endpoint, and frames on their links. A link is one ordered stream of bytes.
 * Nothing here knows of peers or sessions. */
#pragma once

#include "security/security.h"

enum { PROVIDERS_MAX = 8, PROVIDER_WHY_SIZE = 512, HEAD_MAX = 64 << 10, PAYLOAD_HEAD_MAX = 48 };

struct providers;
struct provider;
struct link;

struct explanation {
    char text[PROVIDER_WHY_SIZE];
};

/* ---- registry.c: which providers an endpoint has ---- */

struct provider_events {
    /* Somebody has connected. The owner calls link_accept(), or returns false. */
    bool (*accepted)(void *owner, struct provider *provider, struct weft_link *handle,
                     const struct weft_route *route);
    void (*out_of_descriptors)(void *owner);
};

/* Close them even after a failure. */
int providers_open(struct base *base, const struct guid *guid, const struct provider_events *events,
                   void *owner, struct providers **opened);
void providers_close(struct providers *providers);
/* The best has index 0. NULL past the last. */
struct provider *providers_at(struct providers *providers, uint32_t index);
/* The best that connects in that way, or NULL. There is always one by IP. */
struct provider *providers_by_reach(struct providers *providers, enum weft_reach reach);
/* The one that reaches this endpoint itself. */
struct provider *providers_self(struct providers *providers);
/* Those that may carry data, with commas. */
void providers_name(const struct providers *providers, char *names, size_t capacity);
/* The provider_bit() of each of those that is also in a peer's `names`. */
uint32_t providers_in_common(const struct providers *providers, const char *names);
/* Says why no better provider than `chosen` carries a peer's data. */
void providers_passed_over(const struct provider *chosen, uint32_t common, struct text *text);
void providers_describe(const struct providers *providers, struct text *text);
/* weft's own modules lie beside libweft.so, or after a static link on the program's run path. A
 * name with a slash is a path already. */
void module_locate(const char *name, struct text *file);

/* ---- provider.c: running them ---- */

bool providers_progress(struct providers *providers, uint64_t now);
/* Whether a poll makes no system call: shared memory has all the links and all the traffic. */
bool providers_use_only_memory(const struct providers *providers);
bool providers_full_poll_is_due(const struct providers *providers, uint64_t now);
/* Takes the next message of a direct link and returns that link, or else NULL. */
struct link *providers_peek(struct providers *providers, struct weft_message *message);
/* After a peek that found nothing: whether providers_progress() can be left out. */
bool providers_are_idle(const struct providers *providers, uint64_t now);
/* If so, and only direct links are in use: calls their provider's `watch`. Returns it, or NULL. */
const struct provider *providers_watch(struct providers *providers);
/* Calls that provider's `is_idle`, and needs no lock. */
bool provider_is_idle(const struct provider *provider);
/* The weft_core.pinned of the provider whose message was just taken. */
const void **providers_pin(struct providers *providers);
/* Sets weft_core.hurried. */
void providers_hurry(struct providers *providers, bool hurried);
/* Prepares for sleep. False if there is work already. */
bool providers_arm(struct providers *providers);
size_t providers_descriptors(const struct providers *providers, int descriptors[PROVIDERS_MAX]);
/* Whether a peer's write may yet land in memory that is no longer registered. */
bool providers_may_write(struct providers *providers, struct iovec memory);
bool providers_take_dmabuf(const struct providers *providers);
void providers_forked(struct providers *providers);

const char *provider_name(const struct provider *provider);
enum weft_reach provider_reach(const struct provider *provider);
/* A better provider has a lower bit. */
uint32_t provider_bit(const struct provider *provider);
int provider_listen(struct provider *provider, const ip_address *addresses, size_t count,
                    uint16_t port);
/* Changes the name that a gateway knows this endpoint by. */
void provider_set_guid(struct provider *provider, const uint8_t guid[GUID_SIZE]);
/* The provider's own words for the failure that it has just reported, or "". */
const char *provider_why(const struct provider *provider);
/* Takes those words, or else the errno's. */
struct explanation provider_explain(struct provider *provider, int error);

/* ---- link.c ---- */

/* What a link's owner is told. All but `down` and `frame` may be NULL. */
struct link_handlers {
    uint32_t head_max;    /* a longer head fails the link */
    uint8_t payload_kind; /* the one kind of frame that may have a payload, or 0 */
    void (*up)(struct link *link);
    /* `error` is an errno, or 0 for an orderly close. The owner must close the link. */
    void (*down)(struct link *link, int error);
    void (*frame)(struct link *link, const uint8_t *head, size_t length);
    void (*message)(struct link *link, const struct weft_message *message);
    /* Where a payload goes on: never of length 0, and with a NULL base to drop it. */
    struct iovec (*place)(struct link *link, uint64_t token, uint64_t offset);
    void (*landed)(struct link *link, uint64_t token, uint64_t offset, size_t length);
    void (*writable)(struct link *link);
    /* Whether the peer has yet to confirm something that was sent. */
    bool (*awaits)(struct link *link);
    void (*copied)(struct link *link, uint64_t token, int error);
};

/* Each makes a link, which needs link_set_owner() at once, or returns NULL and an errno. */
struct link *link_connect(struct provider *provider, const struct weft_route *route, int *error);
struct link *link_accept(struct provider *provider, struct weft_link *handle,
                         const struct weft_route *route);
struct link *link_offer(struct provider *provider, const struct weft_route *ip_route,
                        uint32_t choice, struct weft_offer *offer, int *error);
struct link *link_answer(struct provider *provider, const struct weft_route *ip_route,
                         const struct weft_offer *offer, struct weft_offer *answer, int *error);
/* Finishes an offered link. Returns 0 or an errno. */
int link_confirm(struct link *link, const struct weft_offer *answer);
bool link_awaits_proof(const struct link *link);
/* Tells the provider that the peer has proved itself. If that takes it time, this returns false,
 * and `up` or `down` follows. */
bool link_authenticated(struct link *link);
void link_set_owner(struct link *link, const struct link_handlers *handlers, void *owner);
/* It will carry no data, so its provider need not be polled for it. */
void link_set_idle(struct link *link);
/* Leaves it out of links_open(). */
void link_discount(struct link *link);

/* Calls `down`, unless the link is closed. */
void link_fail(struct link *link, int error);
/* No handler is called after this. The link stays valid until links_reap(). */
void link_close(struct link *link, bool abrupt);
/* Disconnects and frees closed links. Not from inside a provider's progress. */
void links_reap(struct providers *providers);
uint32_t links_open(const struct providers *providers);

void *link_owner(const struct link *link);
struct provider *link_provider(const struct link *link);
/* Its owner may fill in the device. */
struct weft_route *link_route(struct link *link);
struct phrase link_phrase(const struct link *link, const struct interfaces *interfaces);

struct byte_counts {
    uint64_t sent, received;
};
/* Its owner adds what direct copies have moved. */
struct byte_counts *link_bytes(struct link *link);

/* ---- frames.c ---- */

/* Beside the provider's flags: more bulk data will follow soon, if not at once. */
enum { LINK_SEND_GOES_ON = 1 << 30 };

/* Whether it has yet to take the rest of a frame, or is closed. */
bool link_is_blocked(const struct link *link);
/* Sends a frame on a link that is not blocked. If that blocks it, the link keeps pointing into
 * `frame`, which belongs to `owner`, until it has sent the rest. */
void link_send(struct link *link, const void *frame, size_t length, uint32_t flags,
               const void *owner);
/* The same, but only the payload is `owner`'s: the head, up to PAYLOAD_HEAD_MAX, is copied. */
void link_send_payload(struct link *link, struct iovec head, struct iovec payload, uint32_t flags,
                       const void *owner);
/* Sends a copy of a frame, even if the link is blocked. */
void link_post(struct link *link, const void *frame, size_t length);
/* The same, where another frame follows before this endpoint next waits, so they share a packet. */
void link_post_more(struct link *link, const void *frame, size_t length);
/* Makes the link stop pointing into memory of `owner`. */
void link_disown(struct link *link, const void *owner);
/* From `frame`: what `place` and `landed` are told about this frame's payload. If the program
 * may read its place meanwhile, it is `visible`, and only authentic bytes are written there. */
void link_expect_payload(struct link *link, uint64_t token, uint64_t offset, bool visible);
/* From `place`: how much of the payload has yet to arrive. */
size_t link_payload_left(const struct link *link);

/* ---- encryption.c ---- */

struct sealer *providers_sealer(const struct providers *providers);
/* How many links have failed with EBADMSG, because their bytes were altered on the way. */
uint64_t providers_bad_records(const struct providers *providers);
/* From `frame`: all that is sent from now on, and all that follows this frame, is in records. */
void link_encrypt(struct link *link, const struct tls *tls);
/* Both ends have agreed that its data needs no encryption. */
void link_allow_plain(struct link *link);
/* No more secrets will be sent, so the link turns plain if that is allowed. */
void link_end_handshake(struct link *link);
/* What its data is encrypted with. */
enum cipher link_cipher(const struct link *link);

/* ---- link.c: what a link can do besides carrying frames ---- */

uint32_t link_abilities(const struct link *link);
/* Whether it carries whole messages too, and loses nothing. */
bool link_is_direct(const struct link *link);
/* Sends a message on a direct link, or does nothing and returns false. */
bool link_inject(struct link *link, uint32_t label, uint64_t tag, const struct iovec *parts,
                 size_t length);
/* Whether it is shared memory, where a send costs no system call. */
bool link_is_memory(const struct link *link);
/* Whether a payload of this length gains by a zero-copy send, or by a direct copy. */
bool link_prefers_zero_copy(const struct link *link, uint64_t length);
bool link_prefers_copy(const struct link *link, uint64_t length);
/* Whether a put that is under way when the link ends may yet take effect. */
bool link_is_unfenced(const struct link *link);
/* Opens memory to the peer's copies. NULL if the provider cannot. */
struct weft_exposure *link_register(struct link *link, void *base, size_t length, uint32_t access);
/* The same for GPU memory that lies `offset` bytes into a dma-buf. */
struct weft_exposure *link_register_dmabuf(struct link *link, struct iovec memory, uint32_t access,
                                           int dmabuf, uint64_t offset);
void link_deregister(struct link *link, struct weft_exposure *registration);
/* Starts an RDMA read or write, or a cross-process copy. Returns 0 or an errno. */
int link_copy(struct link *link, const struct weft_copy *copy);
/* Stops one, if need be by failing the link. */
void link_cancel_copy(struct link *link, uint64_t token);
