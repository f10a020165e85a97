/* Cutting a link's bytes into frames, and finishing frames that were sent in part. */
#include "path/link.h"

#include <errno.h>

#include "base/span.h"
#include "path/path.h"

static struct pool *pool_of(const struct link *link)
{
    return &link->provider->path->base->pool;
}

struct link *link_create(struct provider *provider, const struct weft_route *route,
                         enum link_state state)
{
    struct path *const path = provider->path;
    struct link *const link = pool_allocate(&path->base->pool, sizeof *link);
    if (!link)
        return NULL;
    *link = (struct link){.provider = provider, .state = state, .route = *route};
    list_init(&link->place);
    return link;
}

void link_adopt(struct link *link, struct weft_link *handle)
{
    link->handle = handle;
    handle->core = link;
    link->provider->links++;
    link->provider->path->counters.links++;
}

void link_drop(struct link *link)
{
    struct path *const path = link->provider->path;
    if (link->state == LINK_DEAD)
        return;
    struct link *const offered = link->state == LINK_OFFERED ? NULL : link->partner;
    if (link->partner)
        link->partner->partner = NULL;
    link->partner = NULL;
    if (offered)
        link_drop(offered);
    link->provider->links -= link->handle && link->state != LINK_BESIDE;
    link->state = LINK_DEAD;
    link->out.blocked = true;
    list_remove(&link->place);
    list_append(&path->dead_links, &link->place);
    path->counters.links -= link->handle != NULL;
    timer_by(&path->base->timers, &path->reaper, 0);
}

static void release_copy(struct link *link)
{
    if (link->out.copy)
        pool_give(pool_of(link), link->out.copy, link->out.copy_size);
    link->out.copy = NULL;
}

void link_free(struct link *link)
{
    if (link->handle)
        link->provider->calls.disconnect(link->provider->self, link->handle, link->abrupt);
    if (link->in.head)
        pool_give(pool_of(link), link->in.head, link->in.head_length);
    admission_forget(link);
    release_copy(link);
    pool_release(pool_of(link), link, sizeof *link);
}

struct phrase route_phrase(const struct path *path, const struct weft_route *route)
{
    struct phrase phrase;
    struct text text = text_in(phrase.text, sizeof phrase.text);
    const struct interface *const interface =
        interface_with_index(&path->interfaces, route->device);
    if (route->remote.any.sa_family != AF_UNSPEC)
        text_add(&text, "%s", ip_phrase(&route->remote).text);
    if (interface)
        text_add(&text, " via %s", interface->name);
    return phrase;
}

struct phrase link_phrase(const struct link *link)
{
    const struct provider *const provider = link->provider;
    struct phrase phrase = route_phrase(provider->path, &link->route);
    if (provider->calls.describe && link->handle)
        provider->calls.describe(provider->self, link->handle, phrase.text, sizeof phrase.text);
    return phrase;
}

/* ---- Sending ---- */

bool link_send(struct link *link, const struct iovec *parts, size_t count, uint32_t flags,
               const void *owner)
{
    const struct provider *const provider = link->provider;
    const struct iovec first = parts[0], second = count > 1 ? parts[1] : (struct iovec){NULL, 0};
    const size_t taken = provider->calls.send(provider->self, link->handle, parts, count, flags);
    link->bytes_sent += taken;
    link->out.blocked = taken < first.iov_len + second.iov_len;
    if (!link->out.blocked)
        return true;
    const struct iovec cut = taken < first.iov_len ? first : second;
    const size_t skip = taken < first.iov_len ? taken : taken - first.iov_len;
    link->out.rest[0] = (struct iovec){(char *)cut.iov_base + skip, cut.iov_len - skip};
    link->out.rest[1] = taken < first.iov_len ? second : (struct iovec){NULL, 0};
    link->out.flags = flags & ~(uint32_t)WEFT_SEND_MORE;
    link->out.owner = owner;
    return false;
}

/* Replaces the rest by a copy of it, followed by `extra`. */
NOINLINE static void copy_rest(struct link *link, const void *extra, size_t length)
{
    const struct iovec parts[] = {link->out.rest[0], link->out.rest[1], {(void *)extra, length}};
    const size_t size = parts[0].iov_len + parts[1].iov_len + length;
    uint8_t *const copy = pool_take(pool_of(link), size);
    if (!copy) {
        link_failed(link, ENOMEM);
        return;
    }
    gather(copy, parts, size);
    release_copy(link);
    link->out.rest[0] = (struct iovec){copy, size};
    link->out.rest[1] = (struct iovec){NULL, 0};
    link->out.flags = 0;
    link->out.owner = NULL;
    link->out.copy = copy;
    link->out.copy_size = size;
}

void link_post(struct link *link, const void *head, size_t length)
{
    if (link->state == LINK_DEAD)
        return;
    if (link->out.blocked)
        copy_rest(link, head, length);
    else if (!link_send(link, &(struct iovec){(void *)head, length}, 1, 0, NULL))
        copy_rest(link, NULL, 0);
}

void link_disown(struct link *link, const void *owner)
{
    if (link->state != LINK_DEAD && link->out.blocked && link->out.owner == owner)
        copy_rest(link, NULL, 0);
}

static void on_writable(struct weft_link *handle)
{
    struct link *const link = handle->core;
    const struct iovec rest[] = {link->out.rest[0], link->out.rest[1]};
    if (link->state == LINK_DEAD || !link->out.blocked ||
        !link_send(link, rest, rest[1].iov_len ? 2 : 1, link->out.flags, link->out.owner))
        return;
    release_copy(link);
    if (link->state == LINK_LIVE)
        link->provider->path->up->writable(link);
}

/* ---- Receiving ---- */

static bool lengths_are_sane(struct link *link, const uint8_t *prefix)
{
    const uint32_t head = load32(prefix + FRAME_HEAD_LENGTH_AT);
    const bool live = link->state == LINK_LIVE;
    if (head >= FRAME_PREFIX &&
        head <= (link->state >= LINK_PROVEN ? HEAD_MAX : HANDSHAKE_HEAD_MAX) &&
        (load32(prefix + FRAME_PAYLOAD_LENGTH_AT) == 0 ||
         (live && prefix[FRAME_KIND_AT] == FRAME_CHUNK)))
        return true;
    link_failed(link, EPROTO);
    return false;
}

static void deliver(struct link *link, const uint8_t *head, size_t length)
{
    link->in.payload_left = load32(head + FRAME_PAYLOAD_LENGTH_AT);
    if (link->state == LINK_LIVE)
        link->provider->path->up->frame(link, head, length);
    else if (link->state >= LINK_PROVEN)
        choice_frame(link, head, length);
    else
        admission_frame(link, head, length);
}

static struct iovec next_place(struct link *link)
{
    if (link->in.payload_left > 0) {
        const struct iovec place = link->provider->path->up->place(link);
        return (struct iovec){place.iov_base, MIN(place.iov_len, link->in.payload_left)};
    }
    if (link->in.head)
        return (struct iovec){link->in.head + link->in.have, link->in.head_length - link->in.have};
    return (struct iovec){link->in.prefix + link->in.have, FRAME_PREFIX - link->in.have};
}

static void start_head(struct link *link)
{
    if (!lengths_are_sane(link, link->in.prefix))
        return;
    link->in.head_length = load32(link->in.prefix + FRAME_HEAD_LENGTH_AT);
    link->in.head = pool_take(pool_of(link), link->in.head_length);
    if (!link->in.head && link->state == LINK_LIVE && pool_spend_reserve(pool_of(link)))
        link->in.head = pool_take(pool_of(link), link->in.head_length);
    if (link->in.head)
        memcpy(link->in.head, link->in.prefix, FRAME_PREFIX);
    else
        link_failed(link, ENOMEM);
}

/* `length` bytes have been written to next_place(). */
static void advance(struct link *link, size_t length)
{
    if (link->in.payload_left > 0) {
        link->in.payload_left -= (uint32_t)length;
        link->provider->path->up->landed(link, length);
        return;
    }
    link->in.have += (uint32_t)length;
    if (!link->in.head && link->in.have == FRAME_PREFIX)
        start_head(link);
    if (link->in.head && link->in.have == link->in.head_length) {
        deliver(link, link->in.head, link->in.head_length);
        pool_give(pool_of(link), link->in.head, link->in.head_length);
        link->in.head = NULL;
        link->in.have = 0;
    }
}

NOINLINE static void cut_into_frames(struct link *link, const uint8_t *at, size_t length)
{
    const uint8_t *const end = at + length;
    while (at < end && link->state != LINK_DEAD) {
        const size_t left = (size_t)(end - at);
        if (link->in.have == 0 && link->in.payload_left == 0 && left >= FRAME_PREFIX &&
            load32(at + FRAME_HEAD_LENGTH_AT) <= left) {
            const uint32_t head_length = load32(at + FRAME_HEAD_LENGTH_AT);
            if (lengths_are_sane(link, at))
                deliver(link, at, head_length);
            at += head_length;
            continue;
        }
        const struct iovec place = next_place(link);
        const size_t step = MIN(left, place.iov_len);
        if (place.iov_base)
            copy_bytes(place.iov_base, at, step);
        at += step;
        advance(link, step);
    }
}

/* Most often they are exactly one frame of a session, with no payload. */
static void on_received(struct weft_link *handle, const void *bytes, size_t length)
{
    struct link *const link = handle->core;
    link->bytes_received += length;
    if (link->state == LINK_LIVE && link->in.have == 0 && link->in.payload_left == 0 &&
        length >= FRAME_PREFIX && length <= HEAD_MAX && load64(bytes) == length)
        link->provider->path->up->frame(link, bytes, length);
    else
        cut_into_frames(link, bytes, length);
}

static struct iovec on_place(struct weft_link *handle)
{
    struct link *const link = handle->core;
    if (link->state == LINK_DEAD || (link->in.payload_left == 0 && !link->in.head))
        return (struct iovec){NULL, 0};
    const struct iovec place = next_place(link);
    return (struct iovec){place.iov_base, place.iov_base ? place.iov_len : 0};
}

static void on_landed(struct weft_link *handle, size_t length)
{
    struct link *const link = handle->core;
    link->bytes_received += length;
    advance(link, length);
}

static void on_copied(struct weft_link *handle, uint64_t token, int error)
{
    struct link *const link = handle->core;
    if (link->state == LINK_LIVE)
        link->provider->path->up->copied(link, token, error);
}

void link_offer_calls(struct weft_core *core)
{
    core->copied = on_copied;
    core->link_writable = on_writable;
    core->received = on_received;
    core->place = on_place;
    core->landed = on_landed;
}
