/* The TLS records that carry an encrypted link's bytes. frames.c sees only their plaintext. */
#include <errno.h>
#include <sodium.h>

#include "link/private.h"

/* Longer than a running peer delays an ack. */
#define STALL_INTERVAL SECOND

/* The first byte of a TLS_CONTROL record. */
enum control {
    CONTROL_PADDING = 0,
    CONTROL_SEND_PADDING = 1,
    CONTROL_PLAIN = 2,
    CONTROL_PING = 3,
    CONTROL_PONG = 4,
};

static struct encryption *shared_by(const struct link *link)
{
    return &link->provider->all->encryption;
}

static void watch_until(struct link *link, uint64_t due)
{
    list_append_once(&shared_by(link)->watched, &link->tls.watched_node);
    timer_by(&link->provider->all->base->timers, &shared_by(link)->timer, due);
}

static void watch(struct link *link)
{
    if (UNLIKELY(!list_linked(&link->tls.watched_node)))
        watch_until(link, clock_now() + STALL_INTERVAL);
}

/* ---- Sending ---- */

/* A send calls no handler, so the link stays blocked until the timer fails it. */
COLD static void fail_soon(struct link *link, int error)
{
    link->tls.error = error;
    watch_until(link, 0);
}

static void set_backlog(struct link *link, struct backlog backlog)
{
    if (link->tls.backlog.bytes)
        pool_give(pool_of(link), link->tls.backlog.bytes, link->tls.backlog.end);
    link->tls.backlog = backlog;
}

NOINLINE static void add_to_backlog(struct link *link, const uint8_t *bytes, size_t length)
{
    const struct backlog old = link->tls.backlog;
    const size_t kept = old.end - old.start;
    uint8_t *const both = pool_take(pool_of(link), kept + length);
    if (!both) {
        fail_soon(link, ENOMEM);
        return;
    }
    if (kept > 0)
        memcpy(both, old.bytes + old.start, kept);
    memcpy(both + kept, bytes, length);
    set_backlog(link, (struct backlog){both, 0, kept + length});
}

static size_t offer(struct link *link, const uint8_t *bytes, size_t length, uint32_t flags)
{
    const struct provider *const provider = link->provider;
    return provider->calls.send(provider->self, link->handle,
                                &(struct iovec){(void *)bytes, length}, 1, flags);
}

static void send_records(struct link *link, const uint8_t *records, size_t length, uint32_t flags)
{
    if (UNLIKELY(link->tls.error))
        return;
    const size_t taken = link->tls.backlog.bytes ? 0 : offer(link, records, length, flags);
    if (taken < length)
        add_to_backlog(link, records + taken, length - taken);
}

static size_t seal(struct link *link, enum tls_type type, const void *plaintext, size_t length,
                   uint8_t *record)
{
    const size_t sealed =
        tls_seal(shared_by(link)->sealer, &link->tls.sending, type, plaintext, length, record);
    if (UNLIKELY(!sealed))
        fail_soon(link, ENOMEM);
    return sealed;
}

static void send_control(struct link *link, const uint8_t *control, size_t length)
{
    uint8_t *const record = shared_by(link)->sealed;
    link->tls.padded = control[0] == CONTROL_PADDING;
    send_records(link, record, seal(link, TLS_CONTROL, control, length, record), 0);
    if (!link->out.blocked && encryption_is_blocked(link))
        frames_block(link);
}

/* Each call of the provider ends in a short packet, so long batches cost the least. But the peer
 * can open nothing before its batch is sent, so they shrink towards the end of the data. They are
 * also short where the network is the limit, since what it does not take has to be kept. */
static size_t batch_size(const struct link *link, size_t left, uint32_t flags)
{
    if (link->tls.congested)
        return 2 * TLS_RECORD_MAX;
    return flags & LINK_SEND_GOES_ON ? BATCH_MAX : MIN(MAX(left / 2, TLS_RECORD_MAX), BATCH_MAX);
}

/* Each part starts a record, so that the peer can open a payload's records where they belong. */
size_t encryption_send(struct link *link, const struct iovec *parts, size_t count, uint32_t flags)
{
    uint8_t *const records = shared_by(link)->sealed;
    const size_t total = parts[0].iov_len + (count > 1 ? parts[1].iov_len : 0);
    size_t taken = 0, length = 0, batch = batch_size(link, total, flags);
    for (const struct iovec *part = parts; part < parts + count; part++) {
        for (size_t done = 0, step; done < part->iov_len; done += step, taken += step) {
            step = MIN(part->iov_len - done, TLS_PLAINTEXT_MAX);
            if (UNLIKELY(length + step > batch + BATCH_TAIL)) {
                send_records(link, records, length, WEFT_SEND_MORE);
                link->tls.congested |= encryption_is_blocked(link);
                if (encryption_is_blocked(link))
                    return taken;
                batch = batch_size(link, total - taken, flags);
                length = 0;
            }
            length += seal(link, TLS_DATA, (char *)part->iov_base + done, step, records + length);
        }
    }
    send_records(link, records, length, flags & WEFT_SEND_MORE);
    link->tls.congested =
        encryption_is_blocked(link) || (link->tls.congested && total < TLS_RECORD_MAX);
    link->tls.ping += link->tls.quiet > 0;
    link->tls.quiet = 0;
    link->tls.answered = link->tls.padded = false;
    watch(link);
    return taken;
}

bool encryption_flush(struct link *link)
{
    struct backlog *const backlog = &link->tls.backlog;
    if (backlog->bytes && !link->tls.error)
        backlog->start +=
            offer(link, backlog->bytes + backlog->start, backlog->end - backlog->start, 0);
    if (backlog->start == backlog->end)
        set_backlog(link, (struct backlog){NULL, 0, 0});
    return !encryption_is_blocked(link);
}

/* ---- Receiving ---- */

/* Padding never follows padding, or a path that takes longer than STALL_INTERVAL for a record would
 * carry nothing else. A blocked link has more to send anyway. */
static void answer(struct link *link, enum control request, uint8_t ping)
{
    static uint8_t padding[TLS_PLAINTEXT_MAX];
    if (link->out.blocked || !link->tls.sending.cipher)
        return;
    if (request == CONTROL_PING)
        send_control(link, (uint8_t[]){CONTROL_PONG, ping}, 2);
    else if (!link->tls.padded)
        send_control(link, padding, sizeof padding);
}

COLD static void reject(struct link *link)
{
    shared_by(link)->bad_records++;
    link_fail(link, EBADMSG);
}

COLD static void on_control(struct link *link, struct reader body)
{
    const uint64_t control = read_number(&body, 1);
    const uint8_t ping = (uint8_t)read_number(&body, 1);
    if (control == CONTROL_SEND_PADDING || control == CONTROL_PING)
        answer(link, (enum control)control, ping);
    else if (control == CONTROL_PONG)
        link->tls.answered |= ping == link->tls.ping;
    else if (control == CONTROL_PLAIN && link->tls.cipher == CIPHER_NONE)
        sodium_memzero(&link->tls.receiving, sizeof link->tls.receiving);
    else if (control != CONTROL_PADDING)
        link_fail(link, EPROTO);
}

static void open_record(struct link *link, const uint8_t *record, size_t length)
{
    struct encryption *const shared = shared_by(link);
    const size_t inside = length - tls_overhead(&link->tls.receiving);
    const bool is_data = record[0] == TLS_DATA;
    uint8_t *const place = is_data ? frames_private_place(link, inside) : NULL;
    if (UNLIKELY(!tls_open(shared->sealer, &link->tls.receiving, record, length,
                           place ? place : shared->opened)))
        reject(link);
    else if (place)
        frames_landed(link, inside);
    else if (LIKELY(is_data))
        frames_received(link, shared->opened, inside);
    else
        on_control(link, (struct reader){shared->opened, inside, false});
}

struct iovec encryption_place(struct link *link)
{
    struct partial_record *const partial = &link->tls.partial;
    return partial->bytes
               ? (struct iovec){partial->bytes + partial->have, partial->length - partial->have}
               : (struct iovec){partial->header + partial->have, TLS_HEADER - partial->have};
}

static void begin_partial(struct link *link)
{
    struct partial_record *const partial = &link->tls.partial;
    partial->length = (uint32_t)tls_record_length(&link->tls.receiving, partial->header);
    if (partial->length == 0)
        reject(link);
    else if ((partial->bytes = frames_take_memory(link, partial->length)))
        memcpy(partial->bytes, partial->header, TLS_HEADER);
}

static void end_partial(struct link *link)
{
    if (link->tls.partial.bytes)
        pool_give(pool_of(link), link->tls.partial.bytes, link->tls.partial.length);
    link->tls.partial = (struct partial_record){NULL};
}

void encryption_landed(struct link *link, size_t length)
{
    struct partial_record *const partial = &link->tls.partial;
    partial->have += (uint32_t)length;
    watch(link);
    if (!partial->bytes && partial->have == TLS_HEADER) {
        begin_partial(link);
    } else if (partial->bytes && partial->have == partial->length) {
        open_record(link, partial->bytes, partial->length);
        end_partial(link);
    }
}

size_t encryption_receive(struct link *link, const uint8_t *bytes, size_t length)
{
    size_t done = 0;
    while (done < length && link->handlers && link->tls.receiving.cipher) {
        const size_t left = length - done;
        size_t step = link->tls.partial.have == 0 && left >= TLS_HEADER
                          ? tls_record_length(&link->tls.receiving, bytes + done)
                          : 0;
        if (LIKELY(step > 0 && step <= left)) {
            open_record(link, bytes + done, step);
        } else {
            const struct iovec place = encryption_place(link);
            step = MIN(left, place.iov_len);
            memcpy(place.iov_base, bytes + done, step);
            encryption_landed(link, step);
        }
        done += step;
    }
    return done;
}

/* ---- Stalls ---- */

/* A record that was dropped on the way shows only when the next one comes. So a link that waits for
 * its peer pings it, ever less often. Returns whether it still waits. */
static bool check_sent(struct link *link)
{
    const uint32_t quiet = ++link->tls.quiet;
    if (link->tls.answered || !link->handlers->awaits || !link->handlers->awaits(link))
        return false;
    if (quiet > 1 && (quiet & (quiet - 1)) == 0)
        send_control(link, (uint8_t[]){CONTROL_PING, link->tls.ping}, 2);
    return true;
}

/* A record that was cut or made longer shows only once enough bytes have followed. So one that is
 * incomplete at two checks in a row asks for padding. Returns whether to check again. */
static bool check_received(struct link *link)
{
    struct partial_record *const partial = &link->tls.partial;
    const bool was_late = partial->is_late;
    partial->is_late = partial->have > 0;
    if (was_late)
        send_control(link, &(uint8_t){CONTROL_SEND_PADDING}, 1);
    return partial->is_late && !was_late;
}

static bool check_stall(struct link *link)
{
    const bool sent = check_sent(link), received = check_received(link);
    return sent || received;
}

static void on_timer(struct timer *timer, uint64_t now)
{
    struct encryption *const shared = CONTAINER_OF(timer, struct encryption, timer);
    struct list end;
    list_append(&shared->watched, &end);
    while (shared->watched.next != &end) {
        struct link *const link =
            CONTAINER_OF(list_shift(&shared->watched), struct link, tls.watched_node);
        if (link->tls.error)
            link_fail(link, link->tls.error);
        else if (link->handlers && link->tls.sending.cipher && check_stall(link))
            watch_until(link, now + STALL_INTERVAL);
    }
    list_remove(&end);
}

/* ---- Starting and stopping ---- */

int encryption_open(struct providers *providers)
{
    struct encryption *const shared = &providers->encryption;
    list_init(&shared->watched);
    timer_init(&shared->timer, on_timer);
    shared->sealed = pool_allocate_raw(&providers->base->pool, SEALED_SIZE + TLS_PLAINTEXT_MAX);
    if (!shared->sealed)
        return FAIL_MEMORY();
    shared->opened = shared->sealed + SEALED_SIZE;
    shared->sealer = sealer_create();
    return shared->sealer ? WEFT_OK
                          : FAIL(WEFT_ERR_SYSTEM, "cannot start OpenSSL: it is out of memory, or "
                                                  "lacks TLS 1.3, X25519 or AES-128-GCM.");
}

void encryption_close(struct providers *providers)
{
    sealer_destroy(providers->encryption.sealer);
    pool_release(&providers->base->pool, providers->encryption.sealed,
                 SEALED_SIZE + TLS_PLAINTEXT_MAX);
}

struct sealer *providers_sealer(const struct providers *providers)
{
    return providers->encryption.sealer;
}

uint64_t providers_bad_records(const struct providers *providers)
{
    return providers->encryption.bad_records;
}

void link_encrypt(struct link *link, const struct tls *tls)
{
    const struct iovec clear = frames_take_rest(link);
    if (clear.iov_len > 0)
        add_to_backlog(link, clear.iov_base, clear.iov_len);
    link->tls.sending = tls->sending;
    link->tls.receiving = tls->receiving;
    link->tls.cipher = tls->sending.cipher;
    link->tls.congested = true;
}

void link_allow_plain(struct link *link)
{
    link->tls.cipher = CIPHER_NONE;
}

void link_end_handshake(struct link *link)
{
    if (link->tls.cipher != CIPHER_NONE || !link->tls.sending.cipher || !link->handlers)
        return;
    for (struct iovec rest = frames_take_rest(link); rest.iov_len > 0;) {
        const size_t taken = encryption_send(link, &rest, 1, 0);
        rest = (struct iovec){(char *)rest.iov_base + taken, rest.iov_len - taken};
    }
    send_control(link, &(uint8_t){CONTROL_PLAIN}, 1);
    sodium_memzero(&link->tls.sending, sizeof link->tls.sending);
}

enum cipher link_cipher(const struct link *link)
{
    return link->tls.cipher;
}

void encryption_free(struct link *link)
{
    set_backlog(link, (struct backlog){NULL, 0, 0});
    end_partial(link);
    list_remove(&link->tls.watched_node);
    sodium_memzero(&link->tls, sizeof link->tls);
}
