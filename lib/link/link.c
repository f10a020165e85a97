/* Opening and closing links, and the provider's calls on one link. */
#include <errno.h>

#include "link/private.h"

static struct link *create(struct provider *provider, const struct weft_route *route)
{
    struct link *const link = pool_allocate(&provider->all->base->pool, sizeof *link);
    provider->why[0] = '\0';
    if (link) {
        *link = (struct link){.provider = provider, .route = *route};
        list_init(&link->tls.watched_node);
    }
    return link;
}

/* Finishes a link whose handle the provider has made, or frees it after an error. */
static struct link *adopt(struct link *link, int error)
{
    if (error) {
        if (link)
            pool_release(&link->provider->all->base->pool, link, sizeof *link);
        return NULL;
    }
    link->handle->core = link;
    link->provider->links++;
    link->provider->all->links++;
    return link;
}

struct link *link_connect(struct provider *provider, const struct weft_route *route, int *error)
{
    struct link *const link = create(provider, route);
    *error = link ? -provider->calls.connect(provider->self, route, &link->handle) : ENOMEM;
    return adopt(link, *error);
}

struct link *link_accept(struct provider *provider, struct weft_link *handle,
                         const struct weft_route *route)
{
    struct link *const link = create(provider, route);
    if (link)
        link->handle = handle;
    return adopt(link, link ? 0 : ENOMEM);
}

struct link *link_offer(struct provider *provider, const struct weft_route *ip_route,
                        uint32_t choice, struct weft_offer *offer, int *error)
{
    struct link *const link = create(provider, ip_route);
    *error = link ? -provider->calls.offer(provider->self, ip_route, choice, &link->handle, offer)
                  : ENOMEM;
    return adopt(link, *error);
}

struct link *link_answer(struct provider *provider, const struct weft_route *ip_route,
                         const struct weft_offer *offer, struct weft_offer *answer, int *error)
{
    struct link *const link = create(provider, ip_route);
    *error = link ? -provider->calls.answer(provider->self, ip_route, offer, &link->handle, answer)
                  : ENOMEM;
    return adopt(link, *error);
}

int link_confirm(struct link *link, const struct weft_offer *answer)
{
    return -link->provider->calls.confirm(link->provider->self, link->handle, answer);
}

bool link_awaits_proof(const struct link *link)
{
    return link->provider->calls.authenticated != NULL;
}

bool link_authenticated(struct link *link)
{
    const struct provider *const provider = link->provider;
    if (!link_awaits_proof(link))
        return true;
    const int error = -provider->calls.authenticated(provider->self, link->handle);
    if (error)
        link_fail(link, error);
    return false;
}

void link_set_owner(struct link *link, const struct link_handlers *handlers, void *owner)
{
    link->handlers = handlers;
    link->owner = owner;
}

void link_set_idle(struct link *link)
{
    link->idle = true;
    link->provider->links--;
}

void link_discount(struct link *link)
{
    link->discounted = true;
    link->provider->all->links--;
}

void link_close(struct link *link, bool abrupt)
{
    struct providers *const all = link->provider->all;
    link->handlers = NULL;
    link->abrupt = abrupt;
    link->out.blocked = true;
    link->provider->links -= !link->idle;
    all->links -= !link->discounted;
    list_append(&all->closed_links, &link->closed_node);
    timer_by(&all->base->timers, &all->reap_timer, 0);
}

void links_reap(struct providers *providers)
{
    while (!list_empty(&providers->closed_links)) {
        struct link *const link =
            CONTAINER_OF(list_shift(&providers->closed_links), struct link, closed_node);
        link->provider->calls.disconnect(link->provider->self, link->handle, link->abrupt);
        frames_free(link);
        pool_release(&providers->base->pool, link, sizeof *link);
    }
}

uint32_t links_open(const struct providers *providers)
{
    return providers->links;
}

void *link_owner(const struct link *link)
{
    return link->owner;
}

struct provider *link_provider(const struct link *link)
{
    return link->provider;
}

struct weft_route *link_route(struct link *link)
{
    return &link->route;
}

struct byte_counts *link_bytes(struct link *link)
{
    return &link->bytes;
}

struct phrase link_phrase(const struct link *link, const struct interfaces *interfaces)
{
    const struct provider *const provider = link->provider;
    struct phrase phrase = route_phrase(interfaces, &link->route);
    if (provider->calls.describe)
        provider->calls.describe(provider->self, link->handle, phrase.text, sizeof phrase.text);
    return phrase;
}

/* ---- Direct messages and copies ---- */

/* A provider's copies would bypass the encryption. */
uint32_t link_abilities(const struct link *link)
{
    return link->tls.cipher ? 0 : link->handle->abilities;
}

bool link_is_direct(const struct link *link)
{
    return link->provider->calls.inject && !link->tls.cipher;
}

bool link_inject(struct link *link, uint32_t label, uint64_t tag, const struct iovec *parts,
                 size_t length)
{
    if (UNLIKELY(!link->provider->calls.inject(link->handle, label, tag, parts, length)))
        return false;
    link->bytes.sent += MESSAGE_HEADER + length;
    return true;
}

bool link_is_memory(const struct link *link)
{
    return link->provider->calls.reach == WEFT_BY_GUID;
}

bool link_prefers_zero_copy(const struct link *link, uint64_t length)
{
    return !link->tls.cipher && link->provider->calls.lend_from > 0 &&
           length >= link->provider->calls.lend_from;
}

bool link_prefers_copy(const struct link *link, uint64_t length)
{
    return link_abilities(link) && length >= link->handle->copy_from;
}

bool link_is_unfenced(const struct link *link)
{
    return (link_abilities(link) & (WEFT_ONE_SIDED | WEFT_FENCES)) == WEFT_ONE_SIDED;
}

struct weft_exposure *link_register(struct link *link, void *base, size_t length, uint32_t access)
{
    struct provider *const provider = link->provider;
    struct weft_exposure *made = NULL;
    const int result =
        provider->calls.expose(provider->self, link->handle, base, length, access, &made);
    provider->why[0] = '\0';
    return result == 0 ? made : NULL;
}

struct weft_exposure *link_register_dmabuf(struct link *link, struct iovec memory, uint32_t access,
                                           int dmabuf, uint64_t offset)
{
    struct provider *const provider = link->provider;
    struct weft_exposure *made = NULL;
    const bool exposed =
        provider->calls.expose_dmabuf &&
        provider->calls.expose_dmabuf(provider->self, link->handle, memory.iov_base, memory.iov_len,
                                      access, dmabuf, offset, &made) == 0;
    provider->why[0] = '\0';
    return exposed ? made : NULL;
}

void link_deregister(struct link *link, struct weft_exposure *registration)
{
    link->provider->calls.withdraw(link->provider->self, registration);
}

int link_copy(struct link *link, const struct weft_copy *copy)
{
    struct provider *const provider = link->provider;
    const int error =
        provider->calls.copy ? -provider->calls.copy(provider->self, link->handle, copy) : ENOTSUP;
    provider->why[0] = '\0';
    return error;
}

void link_cancel_copy(struct link *link, uint64_t token)
{
    const struct provider *const provider = link->provider;
    if (provider->calls.cancel)
        provider->calls.cancel(provider->self, link->handle, token);
    else
        link_fail(link, ECANCELED);
}
