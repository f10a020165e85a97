/* Cutting a link's bytes into frames, and finishing frames that were sent in part. */
#include <errno.h>

#include "link/private.h"

void link_fail(struct link *link, int error)
{
    if (link->handlers)
        link->handlers->down(link, error);
    link->provider->why[0] = '\0';
}

/* ---- Sending ---- */

bool link_is_blocked(const struct link *link)
{
    return link->out.blocked;
}

void frames_block(struct link *link)
{
    link->out.blocked = true;
    link->out.rest[0] = link->out.rest[1] = (struct iovec){NULL, 0};
    link->out.owner = NULL;
}

struct iovec frames_take_rest(struct link *link)
{
    if (!link->out.blocked)
        return (struct iovec){NULL, 0};
    const struct iovec rest = link->out.rest[0];
    frames_block(link);
    return rest;
}

static void send_parts(struct link *link, const struct iovec *parts, size_t count, uint32_t flags,
                       const void *owner)
{
    const struct provider *const provider = link->provider;
    const struct iovec first = parts[0], second = count > 1 ? parts[1] : (struct iovec){NULL, 0};
    const size_t taken = link->tls.sending.cipher
                             ? encryption_send(link, parts, count, flags)
                             : provider->calls.send(provider->self, link->handle, parts, count,
                                                    flags & ~(uint32_t)LINK_SEND_GOES_ON);
    link->bytes.sent += taken;
    link->out.blocked = taken < first.iov_len + second.iov_len || encryption_is_blocked(link);
    if (!link->out.blocked)
        return;
    if (taken == first.iov_len + second.iov_len) {
        frames_block(link);
        return;
    }
    const struct iovec cut = taken < first.iov_len ? first : second;
    const size_t skip = taken < first.iov_len ? taken : taken - first.iov_len;
    link->out.rest[0] = (struct iovec){(char *)cut.iov_base + skip, cut.iov_len - skip};
    link->out.rest[1] = taken < first.iov_len ? second : (struct iovec){NULL, 0};
    link->out.flags = flags & ~(uint32_t)WEFT_SEND_MORE;
    link->out.owner = owner;
}

void link_send(struct link *link, const void *frame, size_t length, uint32_t flags,
               const void *owner)
{
    send_parts(link, &(struct iovec){(void *)frame, length}, 1, flags, owner);
}

void link_send_payload(struct link *link, struct iovec head, struct iovec payload, uint32_t flags,
                       const void *owner)
{
    head.iov_base = memcpy(link->out.head, head.iov_base, head.iov_len);
    send_parts(link, (struct iovec[]){head, payload}, 2, flags, owner);
}

static void release_copy(struct link *link)
{
    if (link->out.copy)
        pool_give(pool_of(link), link->out.copy, link->out.copy_size);
    link->out.copy = NULL;
}

/* Replaces the unsent rest by a copy of it, followed by `extra`. */
NOINLINE static void copy_rest(struct link *link, const void *extra, size_t length)
{
    const struct iovec parts[] = {link->out.rest[0], link->out.rest[1], {(void *)extra, length}};
    const size_t size = parts[0].iov_len + parts[1].iov_len + length;
    /* The core has left it to the kernel to find a bad page in a zero-copy send. */
    if ((link->out.flags & WEFT_SEND_LEND) &&
        !probe_parts(&link->provider->all->base->prober, parts, size, PROBE_READ)) {
        link_fail(link, EFAULT);
        return;
    }
    uint8_t *copy = pool_take(pool_of(link), size);
    if (!copy && link_is_direct(link) && pool_spend_reserve(pool_of(link)))
        copy = pool_take(pool_of(link), size);
    if (!copy) {
        link_fail(link, ENOMEM);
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

static void post(struct link *link, const void *frame, size_t length, uint32_t flags)
{
    if (!link->out.blocked) {
        link_send(link, frame, length, flags, NULL);
        length = 0;
    }
    if (link->out.blocked && link->handlers && length + link->out.rest[0].iov_len > 0)
        copy_rest(link, frame, length);
}

void link_post(struct link *link, const void *frame, size_t length)
{
    post(link, frame, length, 0);
}

void link_post_more(struct link *link, const void *frame, size_t length)
{
    post(link, frame, length, WEFT_SEND_MORE);
}

void link_disown(struct link *link, const void *owner)
{
    if (link->out.blocked && link->handlers && link->out.owner == owner)
        copy_rest(link, NULL, 0);
}

static void on_writable(struct weft_link *handle)
{
    struct link *const link = handle->core;
    const struct iovec rest[] = {link->out.rest[0], link->out.rest[1]};
    if (!link->handlers || !link->out.blocked || !encryption_flush(link))
        return;
    link->out.blocked = false;
    if (rest[0].iov_len > 0)
        send_parts(link, rest, rest[1].iov_len ? 2 : 1, link->out.flags, link->out.owner);
    if (link->out.blocked)
        return;
    release_copy(link);
    if (link->handlers->writable)
        link->handlers->writable(link);
}

/* ---- Receiving ---- */

void link_expect_payload(struct link *link, uint64_t token, uint64_t offset, bool visible)
{
    link->in.visible = visible;
    link->in.token = token;
    link->in.offset = offset;
}

size_t link_payload_left(const struct link *link)
{
    return link->in.payload_left;
}

static bool check_lengths(struct link *link, const uint8_t *prefix)
{
    const struct link_handlers *const handlers = link->handlers;
    if (frame_head_length(prefix) >= FRAME_PREFIX &&
        frame_head_length(prefix) <= handlers->head_max &&
        (frame_payload_length(prefix) == 0 ||
         (handlers->payload_kind && frame_kind(prefix) == handlers->payload_kind)))
        return true;
    link_fail(link, EPROTO);
    return false;
}

static void deliver(struct link *link, const uint8_t *head, size_t length)
{
    link->in.payload_left = frame_payload_length(head);
    link->handlers->frame(link, head, length);
}

static struct iovec next_place(struct link *link)
{
    if (link->in.payload_left > 0) {
        const struct iovec place = link->handlers->place(link, link->in.token, link->in.offset);
        return (struct iovec){place.iov_base, MIN(place.iov_len, link->in.payload_left)};
    }
    if (link->in.head)
        return (struct iovec){link->in.head + link->in.have, link->in.head_length - link->in.have};
    return (struct iovec){link->in.prefix + link->in.have, FRAME_PREFIX - link->in.have};
}

/* The pool's reserve is only for links that carry a session, which are those with payloads. */
void *frames_take_memory(struct link *link, size_t size)
{
    void *memory = pool_take(pool_of(link), size);
    if (!memory && link->handlers->payload_kind && pool_spend_reserve(pool_of(link)))
        memory = pool_take(pool_of(link), size);
    if (!memory)
        link_fail(link, ENOMEM);
    return memory;
}

static void start_head(struct link *link)
{
    if (!check_lengths(link, link->in.prefix))
        return;
    link->in.head_length = frame_head_length(link->in.prefix);
    link->in.head = frames_take_memory(link, link->in.head_length);
    if (link->in.head)
        memcpy(link->in.head, link->in.prefix, FRAME_PREFIX);
}

/* `length` bytes have been written to next_place(). */
static void advance(struct link *link, size_t length)
{
    if (link->in.payload_left > 0) {
        link->in.payload_left -= (uint32_t)length;
        link->in.offset += length;
        link->handlers->landed(link, link->in.token, link->in.offset - length, length);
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

/* Returns how much it has taken, which is less if a frame ends the link or starts its encryption.
 */
NOINLINE static size_t cut_into_frames(struct link *link, const uint8_t *bytes, size_t length)
{
    const enum cipher cipher = link->tls.receiving.cipher;
    const uint8_t *at = bytes, *const end = bytes + length;
    while (at < end && link->handlers && link->tls.receiving.cipher == cipher) {
        const size_t left = (size_t)(end - at);
        if (link->in.have == 0 && link->in.payload_left == 0 && left >= FRAME_PREFIX &&
            frame_head_length(at) <= left) {
            const uint32_t head_length = frame_head_length(at);
            if (check_lengths(link, at))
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
    return (size_t)(at - bytes);
}

/* Most often the bytes are exactly one frame with no payload. One load then checks both lengths. */
static size_t take_plaintext(struct link *link, const uint8_t *bytes, size_t length)
{
    link->bytes.received += length;
    if (link->in.have == 0 && link->in.payload_left == 0 && length >= FRAME_PREFIX &&
        length <= link->handlers->head_max && load64(bytes) == length) {
        link->handlers->frame(link, bytes, length);
        return length;
    }
    const size_t taken = cut_into_frames(link, bytes, length);
    link->bytes.received -= length - taken;
    return taken;
}

void frames_received(struct link *link, const uint8_t *bytes, size_t length)
{
    take_plaintext(link, bytes, length);
}

void frames_landed(struct link *link, size_t length)
{
    link->bytes.received += length;
    advance(link, length);
}

static void on_received(struct weft_link *handle, const void *bytes, size_t length)
{
    struct link *const link = handle->core;
    for (size_t done = 0; done < length && link->handlers;) {
        const uint8_t *const at = (const uint8_t *)bytes + done;
        done += link->tls.receiving.cipher ? encryption_receive(link, at, length - done)
                                           : take_plaintext(link, at, length - done);
    }
}

static struct iovec known_place(struct link *link)
{
    if (link->in.payload_left == 0 && !link->in.head)
        return (struct iovec){NULL, 0};
    const struct iovec place = next_place(link);
    return (struct iovec){place.iov_base, place.iov_base ? place.iov_len : 0};
}

uint8_t *frames_private_place(struct link *link, size_t length)
{
    const struct iovec place = known_place(link);
    return length > 0 && length <= place.iov_len && (link->in.head || !link->in.visible)
               ? place.iov_base
               : NULL;
}

static struct iovec on_place(struct weft_link *handle)
{
    struct link *const link = handle->core;
    if (!link->handlers || (link->tls.receiving.cipher && !link->tls.partial.bytes))
        return (struct iovec){NULL, 0};
    return link->tls.receiving.cipher ? encryption_place(link) : known_place(link);
}

static void on_landed(struct weft_link *handle, size_t length)
{
    struct link *const link = handle->core;
    (link->tls.receiving.cipher ? encryption_landed : frames_landed)(link, length);
}

/* ---- The provider's other calls ---- */

struct link *link_of_message(const struct weft_message *message)
{
    struct link *const link = message->link->core;
    link->bytes.received += MESSAGE_HEADER + message->length;
    return LIKELY(link->handlers && link->handlers->message) ? link : NULL;
}

static void on_message(const struct weft_message *message)
{
    struct link *const link = link_of_message(message);
    if (link)
        link->handlers->message(link, message);
}

static void on_up(struct weft_link *handle)
{
    struct link *const link = handle->core;
    if (link->handlers && link->handlers->up)
        link->handlers->up(link);
}

static void on_down(struct weft_link *handle, int error)
{
    link_fail(handle->core, error);
}

/* After a failed copy the data is sent instead, so nobody reads the provider's words for it. */
static void on_copied(struct weft_link *handle, uint64_t token, int error)
{
    struct link *const link = handle->core;
    link->provider->why[0] = '\0';
    if (link->handlers && link->handlers->copied)
        link->handlers->copied(link, token, error);
}

void frames_set_calls(struct weft_core *core)
{
    core->link_up = on_up;
    core->link_down = on_down;
    core->link_writable = on_writable;
    core->received = on_received;
    core->place = on_place;
    core->landed = on_landed;
    core->copied = on_copied;
    core->message = on_message;
}

void frames_free(struct link *link)
{
    if (link->in.head)
        pool_give(pool_of(link), link->in.head, link->in.head_length);
    release_copy(link);
    encryption_free(link);
}
