/* Small things that the verbs and ofi providers do alike. */
#pragma once

#include <endian.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <weft/provider.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/hints.h"
#include "base/list.h"

/* Whether a setting's names and globs allow a device. An empty list allows all. */
static inline bool is_listed(const char *list, const char *name)
{
    bool empty = true;
    for (size_t length; *(list += strspn(list, ", ")); list += length) {
        char pattern[256];
        length = strcspn(list, ", ");
        snprintf(pattern, sizeof pattern, "%.*s", (int)length, list);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
        empty = false;
    }
    return empty;
}

/* Whether the limit on locked memory can be the cause of an errno. */
static inline bool blames_lock_limit(int error, size_t *limit_kib)
{
    struct rlimit limit;
    if ((error != ENOMEM && error != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        return false;
    *limit_kib = limit.rlim_cur >> 10;
    return limit.rlim_cur != RLIM_INFINITY;
}

/* ---- Offers ---- */

enum { OFFER_VERSION = 1 }; /* an offer's first byte */

static inline int refuse_offer(const struct weft_core *core, const struct weft_offer *offer)
{
    if (offer->length == 0 || offer->bytes[0] == OFFER_VERSION)
        return core->fail(core, -EPROTO, "the peer's offer is damaged.");
    return core->fail(core, -EPROTO,
                      "the peer's offer is of version %u, and this side reads version %u. Run the "
                      "same release of weft on both hosts.",
                      offer->bytes[0], OFFER_VERSION);
}

/* ---- Remote keys ---- */

/* Little-endian. */
struct native_key {
    uint64_t base, length;
    uint64_t key; /* the device's */
    uint64_t access;
};
_Static_assert(sizeof(struct native_key) <= WEFT_NATIVE_KEY_MAX, "a key fits");

static inline void key_write(struct weft_exposure *exposure, const void *base, size_t length,
                             uint64_t key, uint32_t access)
{
    const struct native_key native = {htole64((uintptr_t)base), htole64(length), htole64(key),
                                      htole64(access)};
    memcpy(exposure->key, &native, sizeof native);
    exposure->key_length = sizeof native;
}

/* Returns an errno for a copy that a key of this length and access does not allow. The peer's NIC
 * would refuse the same copies, but by breaking the link. */
static inline int key_check(const struct weft_copy *copy, uint64_t length, uint64_t access)
{
    if (copy->offset > length || copy->length > length - copy->offset)
        return ERANGE;
    return access & (copy->write ? WEFT_ACCESS_PUT : WEFT_ACCESS_GET) ? 0 : EACCES;
}

/* Finds a copy's remote address and key, or returns an errno. */
static inline int key_resolve(const struct weft_copy *copy, uint64_t *address, uint64_t *key)
{
    struct native_key native;
    if (copy->key_length != sizeof native)
        return EPROTO;
    memcpy(&native, copy->key, sizeof native);
    const int error = key_check(copy, le64toh(native.length), le64toh(native.access));
    if (error)
        return error;
    *address = le64toh(native.base) + copy->offset;
    *key = le64toh(native.key);
    return 0;
}

/* ---- Cutting the parts of a send into packets ---- */

struct cursor {
    const struct iovec *part, *end;
    size_t offset;
};

static inline bool cursor_has_more(struct cursor *at)
{
    for (; at->part < at->end && at->offset == at->part->iov_len; at->part++)
        at->offset = 0;
    return at->part < at->end;
}

/* Returns the next contiguous bytes and moves past them. Call cursor_has_more() first. */
static inline struct iovec cursor_take(struct cursor *at, size_t most)
{
    const struct iovec fragment = {(uint8_t *)at->part->iov_base + at->offset,
                                   MIN(most, at->part->iov_len - at->offset)};
    at->offset += fragment.iov_len;
    return fragment;
}

/* Returns how many bytes it copied. */
static inline size_t cursor_gather(struct cursor *at, uint8_t *buffer, size_t capacity)
{
    size_t length = 0;
    while (length < capacity && cursor_has_more(at)) {
        const struct iovec fragment = cursor_take(at, capacity - length);
        memcpy(buffer + length, fragment.iov_base, fragment.iov_len);
        length += fragment.iov_len;
    }
    return length;
}
