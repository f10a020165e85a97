/* Puts and gets that the provider does alone. The first one to a region goes as a request, and the
 * target sends the provider's remote key with its reply. That key lasts as long as the link.
 *
 * A copy that fails is repeated as a request, so that the target checks it and every provider gives
 * the same errors. */
#include "message/internal.h"

enum { RKEYS_PER_PEER_MAX = 4096 };

enum rkey_kind {
    RKEY_RECEIVED,
    RKEY_SENT,
    RKEY_LOCAL, /* of a region that holds local buffers, which stays registered for later copies */
};

struct rkey {
    struct index_entry entry;
    struct list peer_node, region_node;
    struct peer *peer;
    enum rkey_kind kind;
    struct weft_exposure *registration; /* NULL if it was received, or registering failed */
    uint64_t length;                    /* from here on, only of one that was received */
    uint32_t access;
    struct weft_exposure native;
};

static struct index_key key_of(const struct peer *peer, weft_key key, enum rkey_kind kind)
{
    return (struct index_key){key, (uint64_t)peer->number << 8 | kind};
}

static struct rkey *find(const struct peer *peer, weft_key key, enum rkey_kind kind)
{
    struct index_entry *const entry = index_first(&peer->engine->rkeys, key_of(peer, key, kind));
    return entry ? CONTAINER_OF(entry, struct rkey, entry) : NULL;
}

/* NULL if it exists already, or cannot. */
static struct rkey *create(struct peer *peer, weft_key key, enum rkey_kind kind)
{
    struct pool *const pool = &peer->engine->base->pool;
    if (!session_offload_abilities(peer->session) || peer->rkey_count == RKEYS_PER_PEER_MAX ||
        find(peer, key, kind))
        return NULL;
    struct rkey *const rkey = pool_allocate(pool, sizeof *rkey);
    if (!rkey)
        return NULL;
    rkey->peer = peer;
    rkey->kind = kind;
    list_init(&rkey->region_node);
    list_append(&peer->rkeys, &rkey->peer_node);
    peer->rkey_count++;
    index_add(&peer->engine->rkeys, pool, &rkey->entry, key_of(peer, key, kind));
    return rkey;
}

static void destroy(struct rkey *rkey)
{
    struct peer *const peer = rkey->peer;
    if (rkey->registration)
        session_deregister(peer->session, rkey->registration);
    index_remove(&peer->engine->rkeys, &rkey->entry);
    list_remove(&rkey->peer_node);
    list_remove(&rkey->region_node);
    peer->rkey_count--;
    pool_release(&peer->engine->base->pool, rkey, sizeof *rkey);
}

static const struct weft_exposure *register_once(struct peer *peer, weft_key key,
                                                 struct region *region, uint32_t access)
{
    struct rkey *const rkey =
        region->length > 0 ? create(peer, key, access ? RKEY_SENT : RKEY_LOCAL) : NULL;
    if (!rkey)
        return NULL;
    list_append(&region->rkeys, &rkey->region_node);
    return rkey->registration =
               session_register(peer->session, (struct iovec){region->base, region->length}, access,
                                region->gpu.device ? &region->gpu : NULL);
}

/* The provider then finds the buffer registered, in this copy and in later ones. Returns the region
 * if it is GPU memory, which the provider cannot copy otherwise, and that has worked. */
static const struct gpu_region *register_local(const struct op *op)
{
    struct region *const region =
        op->flags & OP_HAS_REGION ? region_find(op->peer->engine, op->local_region) : NULL;
    if (!region || !region_holds(region, op->parts[0]))
        return NULL;
    register_once(op->peer, region->key, region, 0);
    const struct rkey *const rkey =
        region->gpu.device ? find(op->peer, region->key, RKEY_LOCAL) : NULL;
    return rkey && rkey->registration ? &region->gpu : NULL;
}

const struct gpu_region *offload_register_region(struct peer *peer, struct transfer *transfer)
{
    (void)peer;
    return register_local(CONTAINER_OF(transfer, struct op, transfer));
}

/* ---- The target ---- */

void rkey_send(struct peer *peer, weft_key key, struct region *region)
{
    const uint32_t access = region->access & (WEFT_ACCESS_GET | WEFT_ACCESS_PUT);
    const struct weft_exposure *const native = register_once(peer, key, region, access);
    const uint64_t words[] = {session_epoch(peer->session), region->length, access};
    if (native)
        session_control(peer->session, (struct record){.type = RECORD_RKEY, .word = key}, words,
                        COUNT_OF(words), (struct iovec){(void *)native->key, native->key_length});
}

void rkeys_revoke(weft_key key, struct region *region)
{
    const struct record revoke = {.type = RECORD_REVOKE, .word = key};
    while (!list_empty(&region->rkeys)) {
        struct rkey *const rkey = CONTAINER_OF(region->rkeys.next, struct rkey, region_node);
        struct session *const session = rkey->peer->session;
        const bool sent = rkey->kind == RKEY_SENT && rkey->registration;
        destroy(rkey);
        if (sent)
            session_control(session, revoke, NULL, 0, NO_DATA);
    }
}

/* ---- The initiator ---- */

bool rkey_on_record(struct peer *peer, struct record *record)
{
    struct rkey *rkey = find(peer, record->word, RKEY_RECEIVED);
    struct reader *const body = &record->body;
    if (rkey)
        destroy(rkey);
    if (record->type == RECORD_REVOKE)
        return true;
    const uint64_t epoch = read_number(body, WORD), length = read_number(body, WORD);
    const uint64_t access = read_number(body, WORD);
    if (body->overrun || body->left > WEFT_NATIVE_KEY_MAX)
        return false;
    if (epoch == session_epoch(peer->session) &&
        (rkey = create(peer, record->word, RKEY_RECEIVED))) {
        rkey->length = length;
        rkey->access = (uint32_t)access;
        rkey->native.key_length = (uint32_t)body->left;
        read_bytes(body, rkey->native.key, body->left);
    }
    return true;
}

bool offload_wants_rkey(const struct op *op)
{
    return session_offload_abilities(op->peer->session) &&
           !find(op->peer, op->rma.args.key, RKEY_RECEIVED);
}

bool offload_start(struct op *op)
{
    struct peer *const peer = op->peer;
    const struct rma_args *const args = &op->rma.args;
    const bool put = op->role == OP_PUT;
    if (!(session_offload_abilities(peer->session) & (put ? WEFT_CAN_WRITE : WEFT_CAN_READ)) ||
        op->role == OP_ATOMIC || op->length == 0 || (op->flags & (WEFT_NOTIFY | OP_NO_OFFLOAD)))
        return false;
    const struct rkey *const rkey = find(peer, args->key, RKEY_RECEIVED);
    if (!rkey || !(rkey->access & (put ? WEFT_ACCESS_PUT : WEFT_ACCESS_GET)) ||
        args->offset > rkey->length || op->length > rkey->length - args->offset)
        return false;
    if (!register_local(op) && (op->flags & OP_GPU))
        return false;
    const struct weft_copy copy = {op->part.iov_base,       op->length,   put,   rkey->native.key,
                                   rkey->native.key_length, args->offset, op->id};
    if (!session_offload(peer->session, &copy))
        return false;
    op->flags |= OP_OFFLOADED;
    return true;
}

static void repeat_as_request(struct op *op)
{
    flow_add_pending(&channel_find(op->peer, RMA_CHANNEL)->flow, &op->pending);
    op_release_id(op);
    op->flags = (op->flags & ~(uint32_t)OP_OFFLOADED) | OP_NO_OFFLOAD;
}

void offload_done(struct op *op, int error)
{
    const struct peer *const peer = op->peer;
    const bool put = op->role == OP_PUT;
    const uint64_t moved = error ? 0 : op->length;
    if (error)
        repeat_as_request(op);
    else
        op_finish(peer->engine, op);
    session_offload_done(peer->session, put, moved);
}

/* Repeating is safe: the request travels on the next link, after the target has closed this one. */
void offload_detach(struct peer *peer, bool fenced)
{
    const struct slots *const ops = &peer->engine->ops;
    LIST_EACH (node, &peer->rkeys)
        destroy(CONTAINER_OF(node, struct rkey, peer_node));
    for (uint32_t i = 0; i < ops->count && peer->in_flight > 0 && peer_is_open(peer); i++) {
        struct op *const op = ops->slots[i].object;
        if (!op || op->peer != peer || !(op->flags & OP_OFFLOADED))
            continue;
        if (fenced || op->role == OP_GET)
            repeat_as_request(op);
        else
            op_fail(peer->engine, op, WEFT_ERR_UNCERTAIN,
                    "the link to %s broke under a put, which may yet take effect. Have that peer "
                    "register the region anew before you use that range again.",
                    session_name(peer->session).text);
    }
}
