/* Puts and gets that the provider does alone. The first one to a region goes as a request, and the
 * target grants the provider's own key with its reply. A grant lasts as long as the link.
 *
 * Whatever goes wrong with such a copy, it is repeated as a request, so that the target checks it
 * and every provider gives the same errors. */
#include "message/engine.h"

enum { GRANTS_PER_PEER_MAX = 4096 };

enum grant_kind {
    GRANT_THEIRS,
    GRANT_OURS,
    GRANT_LOCAL, /* a region of ours that holds local buffers, kept ready for copies */
};

struct grant {
    struct index_entry entry;
    struct list in_peer, in_region;
    struct peer *peer;
    enum grant_kind kind;
    struct weft_exposure *exposure; /* NULL if it is theirs, or could not be exposed */
    uint64_t length;
    uint32_t access;
    struct weft_exposure native; /* of theirs */
};

static struct index_key key_of(const struct peer *peer, weft_key key, enum grant_kind kind)
{
    return (struct index_key){key, (uint64_t)peer->number << 8 | kind};
}

static struct grant *find(const struct engine *engine, const struct peer *peer, weft_key key,
                          enum grant_kind kind)
{
    struct index_entry *const entry = index_first(&engine->grants, key_of(peer, key, kind));
    return entry ? CONTAINER_OF(entry, struct grant, entry) : NULL;
}

/* NULL if it exists already, or cannot. */
static struct grant *create(struct engine *engine, struct peer *peer, weft_key key,
                            enum grant_kind kind)
{
    if (peer->grant_count == GRANTS_PER_PEER_MAX || find(engine, peer, key, kind))
        return NULL;
    struct grant *const grant = pool_allocate(&engine->base->pool, sizeof *grant);
    if (!grant)
        return NULL;
    grant->peer = peer;
    grant->kind = kind;
    list_init(&grant->in_region);
    list_append(&peer->grants, &grant->in_peer);
    peer->grant_count++;
    index_add(&engine->grants, &engine->base->pool, &grant->entry, key_of(peer, key, kind));
    return grant;
}

static void destroy(struct engine *engine, struct grant *grant)
{
    const struct provider *const provider = grant->peer->session.contact.link->provider;
    if (grant->exposure)
        provider->calls.withdraw(provider->self, grant->exposure);
    index_remove(&engine->grants, &grant->entry);
    list_remove(&grant->in_peer);
    list_remove(&grant->in_region);
    grant->peer->grant_count--;
    pool_release(&engine->base->pool, grant, sizeof *grant);
}

static struct link *one_sided_link(const struct peer *peer)
{
    struct link *const link = peer->session.contact.link;
    const bool parking = peer->session.contact.parked || peer->session.park_step != PARK_NOTHING;
    return link && (link->handle->abilities & WEFT_ONE_SIDED) && !parking ? link : NULL;
}

static const struct weft_exposure *expose(struct engine *engine, struct peer *peer, weft_key key,
                                          struct region *region, uint32_t access)
{
    const struct link *const link = one_sided_link(peer);
    struct grant *const grant = link && region->length > 0
                                    ? create(engine, peer, key, access ? GRANT_OURS : GRANT_LOCAL)
                                    : NULL;
    if (!grant)
        return NULL;
    list_append(&region->grants, &grant->in_region);
    if (link->provider->calls.expose(link->provider->self, link->handle, region->base,
                                     region->length, access, &grant->exposure) != 0)
        grant->exposure = NULL;
    link->provider->why[0] = '\0';
    return grant->exposure;
}

/* ---- The target ---- */

void direct_grant(struct engine *engine, struct peer *peer, weft_key key, struct region *region)
{
    const uint32_t access = region->access & (WEFT_ACCESS_GET | WEFT_ACCESS_PUT);
    const struct weft_exposure *const exposure = expose(engine, peer, key, region, access);
    const uint64_t words[] = {peer->session.contact.epoch, region->length, access};
    if (exposure)
        session_control(&peer->session, &(struct record){.type = RECORD_GRANT, .word = key}, words,
                        COUNT_OF(words),
                        (struct iovec){(void *)exposure->key, exposure->key_length});
}

void direct_revoke(struct engine *engine, weft_key key, struct region *region)
{
    while (!list_empty(&region->grants)) {
        struct grant *const grant = CONTAINER_OF(region->grants.next, struct grant, in_region);
        struct session *const session = &grant->peer->session;
        const bool known = grant->kind == GRANT_OURS && grant->exposure;
        destroy(engine, grant);
        if (known)
            session_control(session, &(struct record){.type = RECORD_REVOKE, .word = key}, NULL, 0,
                            (struct iovec){NULL, 0});
    }
}

/* ---- The side that starts them ---- */

bool direct_on_record(struct engine *engine, struct peer *peer, struct record *record)
{
    struct grant *grant = find(engine, peer, record->word, GRANT_THEIRS);
    struct reader *const body = &record->body;
    if (grant)
        destroy(engine, grant);
    if (record->type == RECORD_REVOKE)
        return true;
    const uint64_t epoch = read_number(body, WORD), length = read_number(body, WORD);
    const uint64_t access = read_number(body, WORD);
    if (body->overrun || body->left > WEFT_NATIVE_KEY_MAX)
        return false;
    if (epoch == peer->session.contact.epoch && one_sided_link(peer) &&
        (grant = create(engine, peer, record->word, GRANT_THEIRS))) {
        grant->length = length;
        grant->access = (uint32_t)access;
        grant->native.key_length = (uint32_t)body->left;
        read_bytes(body, grant->native.key, body->left);
    }
    return true;
}

bool direct_wants_key(const struct engine *engine, const struct op *op)
{
    return one_sided_link(op->peer) && !find(engine, op->peer, op->request.key, GRANT_THEIRS);
}

static bool allows(const struct grant *grant, const struct link *link, const struct op *op)
{
    const bool put = op->role == OP_PUT;
    return grant && (grant->access & (put ? WEFT_ACCESS_PUT : WEFT_ACCESS_GET)) &&
           (link->handle->abilities & (put ? WEFT_CAN_WRITE : WEFT_CAN_READ)) &&
           op->request.offset <= grant->length && op->length <= grant->length - op->request.offset;
}

bool direct_start(struct engine *engine, struct op *op)
{
    struct link *const link = one_sided_link(op->peer);
    if (!link || op->role == OP_ATOMIC || op->length == 0 || (op->flags & (WEFT_NOTIFY | OP_ASKS)))
        return false;
    const struct grant *const grant = find(engine, op->peer, op->request.key, GRANT_THEIRS);
    if (!allows(grant, link, op))
        return false;
    struct region *const local = region_find(engine, op->request.local_region);
    if (local)
        expose(engine, op->peer, op->request.local_region, local, 0);
    const struct weft_copy copy = {op->part.iov_base,
                                   op->length,
                                   op->role == OP_PUT,
                                   grant->native.key,
                                   grant->native.key_length,
                                   op->request.offset,
                                   op->id};
    if (link->provider->calls.copy(link->provider->self, link->handle, &copy) != 0) {
        link->provider->why[0] = '\0';
        return false;
    }
    op->flags |= OP_DIRECT;
    op->peer->session.unfenced_puts += op->role == OP_PUT && link_is_unfenced(link);
    return true;
}

static void ask_instead(struct engine *engine, struct op *op)
{
    struct session *const session = &op->peer->session;
    op_delist(engine, op);
    op->flags = (op->flags & ~(uint32_t)OP_DIRECT) | OP_ASKS;
    lane_stall(lane_find(session, ONE_SIDED_CHANNEL), &op->ticket);
    session_touch(session);
}

void direct_ended(struct engine *engine, struct op *op, int error)
{
    struct session *const session = &op->peer->session;
    struct link *const link = session->contact.link;
    link->provider->why[0] = '\0';
    session->unfenced_puts -= op->role == OP_PUT && session->unfenced_puts > 0;
    if (error) {
        ask_instead(engine, op);
    } else {
        *(op->role == OP_PUT ? &link->bytes_sent : &link->bytes_received) += op->length;
        op_finish(engine, op);
    }
    if (session->park_step != PARK_NOTHING)
        session_park(session, PARK_NOTHING);
}

/* A request travels by the next link, and so arrives after the target has given up this one. */
void direct_detach(struct engine *engine, struct peer *peer)
{
    const bool fenced = peer->session.contact.link->handle->abilities & WEFT_FENCES;
    LIST_EACH (node, &peer->grants)
        destroy(engine, CONTAINER_OF(node, struct grant, in_peer));
    for (uint32_t i = 0;
         i < engine->ops.count && peer->in_flight > 0 && peer->session.state == SESSION_OPEN; i++) {
        struct op *const op = engine->ops.slots[i].object;
        if (!op || op->peer != peer || !(op->flags & OP_DIRECT))
            continue;
        if (fenced || op->role == OP_GET)
            ask_instead(engine, op);
        else
            op_fail(engine, op, WEFT_ERR_UNCERTAIN,
                    "the link to %s broke under a put, which may yet take effect. Have that peer "
                    "register the region anew before you use that range again.",
                    peer_name(peer).text);
    }
}
