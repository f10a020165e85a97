/* Memory registration, and the copies that a provider makes straight between two buffers: for bulk
 * transfers, and for offloaded puts and gets. Neither outlives its link. */
#include "session/internal.h"

struct weft_exposure *session_register(struct session *session, struct iovec memory,
                                       uint32_t access, const struct gpu_region *gpu)
{
    if (!gpu)
        return link_register(session->link, memory.iov_base, memory.iov_len, access);
    return gpu->dmabuf < 0 ? NULL
                           : link_register_dmabuf(session->link, memory, access, gpu->dmabuf,
                                                  (uintptr_t)memory.iov_base - gpu->dmabuf_start);
}

void session_deregister(struct session *session, struct weft_exposure *registration)
{
    link_deregister(session->link, registration);
}

/* ---- For bulk transfers ---- */

static bool is_contiguous(const struct transfer *transfer)
{
    return transfer->span.parts[0].iov_len >= transfer->length;
}

static const struct gpu_region *register_region(struct session *session, struct transfer *transfer)
{
    return session->all->up->register_region(peer_of(session), transfer);
}

bool copy_is_worthwhile(struct session *session, struct transfer *transfer)
{
    return is_contiguous(transfer) &&
           link_prefers_copy(session->link, transfer->length - transfer->done) &&
           (!transfer->gpu || register_region(session, transfer));
}

/* Like a provider's copy, it would bypass the encryption. */
static bool session_may_map(const struct session *session)
{
    return session->all->base->settings.cuda_ipc && session->link &&
           link_is_memory(session->link) && link_cipher(session->link) == CIPHER_NONE;
}

/* A short message would not repay the mapping. */
bool copy_may_map(const struct session *session, const struct transfer *transfer)
{
    return transfer->gpu && session_may_map(session) && is_contiguous(transfer) &&
           transfer->length > session->eager_limit;
}

struct iovec copy_register(struct session *session, struct transfer *transfer, uint32_t access)
{
    const struct iovec memory = {transfer->span.parts[0].iov_base, transfer->length};
    /* With its region registered, the provider need only make a key for the message. */
    struct weft_exposure *const registration = transfer->registration =
        session_register(session, memory, access, register_region(session, transfer));
    return registration ? (struct iovec){registration->key, registration->key_length} : NO_DATA;
}

void copy_deregister(struct session *session, struct transfer *transfer)
{
    if (transfer->registration)
        session_deregister(session, transfer->registration);
    transfer->registration = NULL;
}

int copy_post(struct session *session, struct transfer *transfer, uint64_t offset, uint64_t length,
              struct iovec key)
{
    const struct weft_copy copy = {.local = (char *)transfer->span.parts[0].iov_base + offset,
                                   .length = length,
                                   .write = !transfer->is_sink,
                                   .key = key.iov_base,
                                   .key_length = (uint32_t)key.iov_len,
                                   .offset = offset,
                                   .token = transfer->id};
    if (!register_region(session, transfer) && transfer->gpu)
        return EFAULT;
    transfer->copy_offset = offset;
    transfer->copy_length = length;
    return link_copy(session->link, &copy);
}

/* ---- For puts and gets ---- */

/* Closing the link under an unfenced put would leave its outcome unknown, so eviction waits.
 * A direct link is closed by the side that asked: the answer tells it that both have read all. */
void session_evict(struct session *session, enum evict_step step)
{
    step = MAX(step, session->evict_step);
    session->evict_step = session->unfenced_puts > 0 ? step : EVICT_NONE;
    if (session->unfenced_puts > 0 || step == EVICT_NONE)
        return;
    const bool direct = link_is_direct(session->link);
    frame_post(session, step == EVICT_REQUEST ? FRAME_EVICT
                        : direct              ? FRAME_EVICT_AGREED
                                              : FRAME_ACK);
    if (step == EVICT_AGREE && session->link)
        (direct ? connection_await_eviction : connection_evict)(session->connection);
}

uint32_t session_offload_abilities(const struct session *session)
{
    const struct link *const link = session->link;
    const bool evicting =
        connection_is_evicted(session->connection) || session->evict_step != EVICT_NONE;
    const uint32_t abilities = link && !evicting ? link_abilities(link) : 0;
    return abilities & WEFT_ONE_SIDED ? abilities : 0;
}

bool session_offload(struct session *session, const struct weft_copy *copy)
{
    struct link *const link = session->link;
    if (link_copy(link, copy) != 0)
        return false;
    session->unfenced_puts += copy->write && link_is_unfenced(link);
    return true;
}

void session_offload_cancel(struct session *session, uint64_t token, bool write)
{
    if (session->link)
        link_cancel_copy(session->link, token);
    if (session->link)
        session_offload_done(session, write, 0);
}

void session_offload_done(struct session *session, bool write, uint64_t moved)
{
    struct link *const link = session->link;
    *(write ? &link_bytes(link)->sent : &link_bytes(link)->received) += moved;
    session->unfenced_puts -= write && session->unfenced_puts > 0;
    session_evict(session, EVICT_NONE);
}
