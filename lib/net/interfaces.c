/* Classifying and ranking this host's addresses, and selecting among them. */
#include "net/net.h"

#include <fnmatch.h>
#include <linux/ethtool.h>
#include <linux/if_addr.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum { ITEM_MAX = 128, LISTED_MAX = 24 };

static uint32_t speed_of(int socket, const char *name)
{
    struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (void *)&settings};
    memcpy(request.ifr_name, name, IF_NAMESIZE);
    if (ioctl(socket, SIOCETHTOOL, &request) < 0)
        return 0;
    const uint32_t speed = (uint32_t)settings.speed_hi << 16 | settings.speed;
    return speed == (uint32_t)SPEED_UNKNOWN ? 0 : speed;
}

/* Tunnels, and bridges or veth pairs that may well end on this host. */
static bool is_virtual(const struct interface_facts *facts)
{
    if (strcmp(facts->driver, "veth") == 0)
        return !facts->leaves_namespace;
    return strcmp(facts->driver, "bridge") == 0 || strcmp(facts->driver, "tun") == 0 ||
           (facts->device_flags & IFF_POINTOPOINT);
}

void interface_classify(struct interface *interface, const struct interface_facts *facts,
                        int socket)
{
    if (ip_needs_scope(&interface->address))
        interface->address.v6.sin6_scope_id = interface->index;
    interface->is_dummy =
        (facts->device_flags & IFF_LOOPBACK) || strcmp(facts->driver, "dummy") == 0;

    /* An address that is still being checked for duplicates will work in a second, so it stays. */
    if (!(facts->device_flags & IFF_UP))
        interface->unusable = "down";
    else if (!facts->has_carrier)
        interface->unusable = "no carrier";
    else if (facts->address_flags & IFA_F_DADFAILED)
        interface->unusable = "another host has this address";
    else if (!ip_is_connectable(&interface->address))
        interface->unusable = "reserved address";

    if (ip_is_loopback(&interface->address))
        interface->kind = INTERFACE_LOOPBACK;
    else if (ip_is_link_local(&interface->address))
        interface->kind = INTERFACE_LINK_LOCAL;
    else if (interface->is_dummy || is_virtual(facts) || (facts->address_flags & IFA_F_DEPRECATED))
        interface->kind = INTERFACE_VIRTUAL;
    else
        interface->kind = INTERFACE_ORDINARY;

    if (interface->kind != INTERFACE_VIRTUAL && !interface->is_dummy)
        interface->speed = speed_of(socket, interface->name);
}

static int by_rank(const void *left, const void *right)
{
    const struct interface *const a = left, *const b = right;
    const uint64_t keys[][2] = {
        {a->selected, b->selected},
        {a->preferred, b->preferred},
        {a->kind, b->kind},
        {a->speed, b->speed},
        {a->default_route, b->default_route},
        {a->address.any.sa_family == AF_INET, b->address.any.sa_family == AF_INET},
        /* Only whether it is in use: exact counts would make hosts with equal NICs disagree. */
        {a->packets > 1000, b->packets > 1000},
        {b->index, a->index},
        {strcmp(a->label, a->name) == 0, strcmp(b->label, b->name) == 0},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] > keys[i][1] ? -1 : 1;
    return memcmp(ip_bytes(&a->address), ip_bytes(&b->address), ip_length(&a->address));
}

void interfaces_rank(struct interfaces *interfaces)
{
    qsort(interfaces->all, interfaces->count, sizeof *interfaces->all, by_rank);
}

struct pattern {
    const char *glob; /* NULL for a network */
    int glob_flags;
    ip_address network;
    unsigned prefix;
};

static bool matches(const struct pattern *pattern, const struct interface *interface)
{
    if (!pattern->glob)
        return ip_in_subnet(&interface->address, &pattern->network, pattern->prefix);
    return fnmatch(pattern->glob, interface->name, pattern->glob_flags) == 0 ||
           fnmatch(pattern->glob, interface->label, pattern->glob_flags) == 0;
}

static bool read_pattern(const struct interfaces *interfaces, const char *item,
                         struct pattern *pattern)
{
    const size_t length = strcspn(item, "/");
    *pattern = (struct pattern){0};
    if (ip_parse(phrase_of("%.*s", (int)length, item).text, &pattern->network)) {
        const size_t bits = ip_length(&pattern->network) * 8;
        char *end = NULL;
        const unsigned long prefix = item[length] ? strtoul(item + length + 1, &end, 10) : bits;
        pattern->prefix = (unsigned)prefix;
        return prefix <= bits && (!end || (!*end && end != item + length + 1));
    }
    /* Case is ignored only if no interface matches the name as typed. */
    pattern->glob = item;
    bool exact = false;
    for (size_t i = 0; i < interfaces->count; i++)
        exact |= matches(pattern, &interfaces->all[i]);
    pattern->glob_flags = exact ? 0 : FNM_CASEFOLD;
    return !item[length];
}

static int apply(struct interfaces *interfaces, const char *setting, const char *list, bool select)
{
    char item[ITEM_MAX];
    while (next_item(&list, item, sizeof item)) {
        struct pattern pattern;
        if (!read_pattern(interfaces, item, &pattern))
            return FAIL(WEFT_ERR_SETTING,
                        "%s has %s, which is not a network. Write it like 10.0.0.0/16 or fd00::/8.",
                        setting, quoted_name(item).text);
        for (size_t i = 0; i < interfaces->count; i++)
            if (matches(&pattern, &interfaces->all[i]))
                interfaces->all[i].selected = select && !interfaces->all[i].unusable;
    }
    return WEFT_OK;
}

static int fail_none_selected(const struct interfaces *interfaces, const char *include,
                              const char *exclude)
{
    char buffer[ERROR_TEXT_MAX];
    struct text text = text_in(buffer, sizeof buffer);
    if (*include)
        text_add(&text, "if_include=%s %s", quoted_name(include).text, *exclude ? "with " : "");
    if (*exclude)
        text_add(&text, "if_exclude=%s ", quoted_name(exclude).text);
    text_add(&text, "%s no usable interface. This host has:",
             interfaces->filtered ? "selects" : "there is");
    for (size_t i = 0; i < MIN(interfaces->count, LISTED_MAX); i++) {
        const struct interface *const at = &interfaces->all[i];
        text_add(&text, "\n  %-16s %s/%u%s%s", at->label, ip_phrase(&at->address).text, at->prefix,
                 at->unusable ? "  " : "", at->unusable ? at->unusable : "");
    }
    if (interfaces->count > LISTED_MAX)
        text_add(&text, "\n  and %zu more addresses", interfaces->count - LISTED_MAX);
    return FAIL(WEFT_ERR_SETTING, "%s%s\n%s", buffer, interfaces->count ? "" : " no address",
                interfaces->filtered ? "Name one that is up, or unset the list to use them all."
                                     : "Bring one up, such as with `ip link set lo up`.");
}

int interfaces_select(struct interfaces *interfaces, const char *include, const char *exclude)
{
    interfaces->filtered = *include || *exclude;
    for (size_t i = 0; i < interfaces->count; i++)
        interfaces->all[i].selected = !*include && !interfaces->all[i].unusable;
    int status = apply(interfaces, "if_include", include, true);
    if (status == WEFT_OK)
        status = apply(interfaces, "if_exclude", exclude, false);
    interfaces_rank(interfaces);
    if (status == WEFT_OK && (interfaces->count == 0 || !interfaces->all[0].selected))
        status = fail_none_selected(interfaces, include, exclude);
    return status;
}

void interfaces_destroy(struct interfaces *interfaces, struct pool *pool)
{
    pool_release(pool, interfaces->all, interfaces->capacity * sizeof *interfaces->all);
}

void interfaces_describe(const struct interfaces *interfaces, struct text *text)
{
    for (size_t i = 0; i < interfaces->count; i++) {
        const struct interface *const at = &interfaces->all[i];
        const char *const remark = at->selected ? "selected" : "not selected";
        text_add(text, "interface %s %s/%u (%s)\n", at->label, ip_phrase(&at->address).text,
                 at->prefix, at->unusable ? at->unusable : remark);
    }
}

struct interface *interface_with_address(const struct interfaces *interfaces,
                                         const ip_address *address)
{
    for (size_t i = 0; i < interfaces->count; i++)
        if (ip_equal(&interfaces->all[i].address, address))
            return &interfaces->all[i];
    return NULL;
}

const struct interface *interface_with_index(const struct interfaces *interfaces, uint32_t index)
{
    for (size_t i = 0; i < interfaces->count; i++)
        if (interfaces->all[i].index == index)
            return &interfaces->all[i];
    return NULL;
}

struct phrase route_phrase(const struct interfaces *interfaces, const struct weft_route *route)
{
    const struct interface *const interface = interface_with_index(interfaces, route->device);
    return phrase_of("%s%s%s",
                     route->remote.any.sa_family != AF_UNSPEC ? ip_phrase(&route->remote).text : "",
                     interface ? " via " : "", interface ? interface->name : "");
}
