/* Memory registration, and the copies that a provider makes straight between two buffers: for bulk
 * transfers, and for offloaded puts and gets. Neither outlives its link. */
#include "session/internal.h"

struct weft_exposure *session_register(struct session *session, void *base, size_t length,
                                       uint32_t access)
{
    const struct link *const link = session->contact.link;
    struct weft_exposure *registration;
    if (link->provider->calls.expose(link->provider->self, link->handle, base, length, access,
                                     &registration) == 0)
        return registration;
    link->provider->why[0] = '\0';
    return NULL;
}

void session_deregister(struct session *session, struct weft_exposure *registration)
{
    const struct provider *const provider = session->contact.link->provider;
    provider->calls.withdraw(provider->self, registration);
}

static int post(const struct link *link, const struct weft_copy *copy)
{
    const int error = -link->provider->calls.copy(link->provider->self, link->handle, copy);
    link->provider->why[0] = '\0';
    return error;
}

/* ---- For bulk transfers ---- */

bool copy_is_worthwhile(const struct link *link, const struct transfer *transfer)
{
    return link->handle->abilities && transfer->span.parts[0].iov_len >= transfer->length &&
           transfer->length - transfer->done >= link->handle->copy_from;
}

struct iovec copy_register(struct session *session, struct transfer *transfer, uint32_t access)
{
    struct weft_exposure *const registration = transfer->registration =
        session_register(session, transfer->span.parts[0].iov_base, transfer->length, access);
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
    transfer->copy_offset = offset;
    transfer->copy_length = length;
    return post(session->contact.link, &copy);
}

/* ---- For puts and gets ---- */

/* Closing the link under an unfenced put would leave its outcome unknown, so eviction waits. */
void session_evict(struct session *session, enum evict_step step)
{
    step = MAX(step, session->evict_step);
    session->evict_step = session->unfenced_puts > 0 ? step : EVICT_NONE;
    if (session->unfenced_puts > 0 || step == EVICT_NONE)
        return;
    frame_post(session, step == EVICT_REQUEST ? FRAME_PARK : FRAME_ACK);
    if (step == EVICT_AGREE && session->contact.link)
        carrier_park(&session->all->path, &session->contact);
}

uint32_t session_offload_abilities(const struct session *session)
{
    const struct link *const link = session->contact.link;
    const bool evicting = session->contact.parked || session->evict_step != EVICT_NONE;
    const uint32_t abilities = link && !evicting ? link->handle->abilities : 0;
    return abilities & WEFT_ONE_SIDED ? abilities : 0;
}

bool session_offload(struct session *session, const struct weft_copy *copy)
{
    const struct link *const link = session->contact.link;
    if (post(link, copy) != 0)
        return false;
    session->unfenced_puts += copy->write && link_is_unfenced(link);
    return true;
}

void session_offload_done(struct session *session, bool write, uint64_t moved)
{
    struct link *const link = session->contact.link;
    *(write ? &link->bytes_sent : &link->bytes_received) += moved;
    session->unfenced_puts -= write && session->unfenced_puts > 0;
    session_evict(session, EVICT_NONE);
}
