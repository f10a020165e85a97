/* What the path layer knows of each peer, and finding that by GUID. */
#include <sodium.h>
#include <stdlib.h>

#include "path/path.h"

static struct index_key key_of(const struct guid *guid)
{
    return (struct index_key){load64(guid->bytes), load64(guid->bytes + 8)};
}

void contact_init(struct contact *contact)
{
    list_init(&contact->companions);
    list_init(&contact->tended_place);
    list_init(&contact->linked_place);
}

static void contact_forget(struct path *path, struct contact *contact)
{
    if (contact->indexed)
        index_remove(&path->contacts, &contact->by_guid);
    contact->indexed = false;
}

void contact_destroy(struct path *path, struct contact *contact)
{
    contact_forget(path, contact);
    free(contact->way.phrase);
    free(contact->trial_failure);
}

struct contact *contact_find(const struct path *path, const struct guid *guid)
{
    struct index_entry *const entry = index_first(&path->contacts, key_of(guid));
    return entry ? CONTAINER_OF(entry, struct contact, by_guid) : NULL;
}

struct contact *contact_find_open(const struct path *path, const struct guid *guid)
{
    struct contact *const contact = contact_find(path, guid);
    return contact && !contact->closed ? contact : NULL;
}

struct contact *contact_successor(const struct path *path, const struct contact *contact)
{
    struct contact *const next =
        CONTAINER_OF(contact->by_guid.queue.next, struct contact, by_guid.queue);
    return next == contact_find(path, &contact->guid) ? NULL : next;
}

void contact_set_guid(struct path *path, struct contact *contact, const struct guid *guid)
{
    if (contact->indexed)
        return;
    struct contact *const earlier = contact_find(path, guid);
    if (earlier && earlier->closed)
        contact_forget(path, earlier);
    contact->guid = *guid;
    contact->indexed = true;
    index_add(&path->contacts, &path->base->pool, &contact->by_guid, key_of(guid));
}

bool contact_is_self(const struct path *path, const struct contact *contact)
{
    return guid_compare(&contact->guid, &path->identity.guid) == 0;
}

static void forget_address(struct path *path, struct contact *contact)
{
    if (contact->address)
        sodium_memzero(contact->address, contact->address_size);
    pool_release(&path->base->pool, contact->address, contact->address_size);
    contact->address = NULL;
}

int contact_set_address(struct path *path, struct contact *contact, const struct address *address)
{
    uint8_t bytes[ADDRESS_BYTES_MAX];
    const size_t size = address_encode(address, bytes, sizeof bytes);
    uint8_t *const copy = pool_allocate(&path->base->pool, size);
    if (!copy)
        return FAIL_MEMORY();
    forget_address(path, contact);
    contact->address = memcpy(copy, bytes, size);
    contact->address_size = size;
    contact->listens = address->count > 0 || address->name.port || ip_port(&address->gateway);
    if (address->host[0])
        memcpy(contact->host, address->host, sizeof contact->host);
    if (address->rank.known)
        contact->rank = address->rank;
    contact_set_guid(path, contact, &address->guid);
    return WEFT_OK;
}

int contact_set_server(struct path *path, struct contact *contact, const struct server_name *name)
{
    contact->server = pool_allocate(&path->base->pool, sizeof *name);
    if (!contact->server)
        return FAIL_MEMORY();
    *contact->server = *name;
    contact->listens = true;
    copy_printable(contact->host, sizeof contact->host, name->host, strlen(name->host));
    return WEFT_OK;
}

bool contact_has_ended(const struct path *path, uint64_t session)
{
    for (size_t i = 0; i < ENDED_SESSIONS && session != 0; i++)
        if (path->ended_sessions[i] == session)
            return true;
    return false;
}

void contact_close(struct path *path, struct contact *contact)
{
    if (contact->session != 0)
        path->ended_sessions[path->ended_count++ % ENDED_SESSIONS] = contact->session;
    calls_forget(path, contact);
    dial_stop(path, contact, NULL);
    carrier_drop(path, contact, false);
    list_remove(&contact->tended_place);
    contact->closed = true;
    contact->agreed = false;
    sodium_memzero(contact->session_key, sizeof contact->session_key);
    forget_address(path, contact);
    pool_release(&path->base->pool, contact->server, sizeof *contact->server);
    contact->server = NULL;
}
