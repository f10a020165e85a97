/* Asking libfabric what this host has, and choosing among it. */
#include <stdlib.h>
#include <unistd.h>

#include "../rdma/cards.h"
#include "base/secret.h"
#include "ofi.h"

/* Of fabrics other than EFA, each of whose endpoints may lock many MiB. */
enum { OTHER_ROUTES_MAX = 3 };

/* Whether `name` is one of the layers in a provider's name, such as "tcp;ofi_rxm". */
static bool has_layer(const char *layers, const char *name)
{
    for (const char *at = layers; *at; at += *at == ';') {
        const size_t length = strcspn(at, ";");
        if (length == strlen(name) && strncasecmp(at, name, length) == 0)
            return true;
        at += length;
    }
    return false;
}

static enum family family_of(const char *provider)
{
    static const char *const sockets[] = {"tcp", "udp", "net", "sockets"};
    for (size_t i = 0; i < sizeof sockets / sizeof *sockets; i++)
        if (has_layer(provider, sockets[i]))
            return FAMILY_SOCKETS;
    if (has_layer(provider, "verbs"))
        return FAMILY_VERBS;
    return has_layer(provider, "efa") ? FAMILY_EFA : FAMILY_OTHER;
}

static int ask(const struct weft_core *core, const char *provider, const char *fabric,
               uint64_t caps, struct fi_info **infos)
{
    struct fi_info *const hints = fi_allocinfo();
    if (!hints)
        return -FI_ENOMEM;
    hints->caps = caps;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    /* With FI_MR_LOCAL, EFA keeps no cache of registrations, and so hooks no allocator. */
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  (caps & FI_HMEM ? FI_MR_HMEM : 0);
    hints->fabric_attr->prov_name = strdup(provider);
    hints->fabric_attr->name = *fabric ? strdup(fabric) : NULL;
    const int result = hints->fabric_attr->prov_name && (hints->fabric_attr->name || !*fabric)
                           ? get_info(core, family_of(provider), hints, infos)
                           : -FI_ENOMEM;
    fi_freeinfo(hints);
    return result;
}

/* Asks for less and less, until libfabric has it. */
static int ask_for_the_most(struct ofi *ofi, const char *provider, const char *fabric)
{
    static const uint64_t wishes[] = {
#ifdef FI_MR_DMABUF
        FI_RMA | FI_HMEM,
#endif
        FI_RMA, 0};
    const enum family family = family_of(provider);
    const uint64_t useful = family == FAMILY_EFA     ? FI_RMA | FI_HMEM
                            : family == FAMILY_VERBS ? FI_RMA
                                                     : 0;
    /* Otherwise the `efa` fabric also uses shared memory, and then has no descriptor to wait on. */
    const uint64_t needed = FI_MSG | (family == FAMILY_EFA ? FI_REMOTE_COMM : 0);
    int result = -FI_ENODATA;
    for (size_t i = 0; i < sizeof wishes / sizeof *wishes && result == -FI_ENODATA; i++)
        if (!(wishes[i] & ~useful))
            result = ask(ofi->core, provider, fabric, needed | wishes[i], &ofi->infos);
    return result;
}

static bool is_suitable(const struct fi_info *info)
{
    return !has_layer(info->fabric_attr->prov_name, "weft") && info->domain_attr->name &&
           info->ep_attr->max_msg_size >= PACKET_SIZE;
}

static const union weft_socket_address *address_of(const struct route *route)
{
    const struct fi_info *const info = route->info;
    const bool by_ip = info->addr_format == FI_SOCKADDR_IN ||
                       info->addr_format == FI_SOCKADDR_IN6 || info->addr_format == FI_SOCKADDR;
    return by_ip ? info->src_addr : NULL;
}

/* Layered providers list the same route several times, the best variant first. */
static bool repeats(const struct route *route, const struct route *earlier)
{
    const struct fi_info *const one = route->info, *const other = earlier->info;
    return strcmp(one->domain_attr->name, other->domain_attr->name) == 0 &&
           strcmp(route_kind(route), route_kind(earlier)) == 0 &&
           one->src_addrlen == other->src_addrlen &&
           (!one->src_addrlen || memcmp(one->src_addr, other->src_addr, one->src_addrlen) == 0);
}

static void add_route(struct ofi *ofi, struct fi_info *info)
{
    const struct route route = {info, family_of(info->fabric_attr->prov_name)};
    for (size_t i = 0; i < ofi->route_count; i++)
        if (repeats(&route, &ofi->routes[i]))
            return;
    /* The `efa` fabric locks a buffer for each entry of its queues, which are thousands deep. */
    if (route.family == FAMILY_EFA) {
        info->tx_attr->size = MIN(info->tx_attr->size, SEND_PACKETS);
        info->rx_attr->size = MIN(info->rx_attr->size, RECEIVE_PACKETS);
    }
    ofi->routes[ofi->route_count++] = route;
}

/* efa-direct comes before efa. */
static int compare_efa_routes(const void *first, const void *second)
{
    const struct route *const one = first, *const other = second;
    const int by_fabric = strcmp(route_kind(other), route_kind(one));
    return by_fabric ? by_fabric : (int)one->place - (int)other->place;
}

/* Any EFA card reaches any other, so they are used in the order of their nearness. */
static void order_efa_routes(struct ofi *ofi)
{
    struct card cards[CARDS_MAX];
    char names[CARDS_MAX + 1][NAME_SIZE];
    uint32_t count = 0;
    for (struct route *route = ofi->routes; route < ofi->routes + ofi->route_count; route++) {
        /* A domain is named after its card, with "-rdm" at the end. */
        const char *const domain = route->info->domain_attr->name;
        const char *const end = strrchr(domain, '-');
        snprintf(names[count], NAME_SIZE, "%.*s", end ? (int)(end - domain) : NAME_SIZE - 1,
                 domain);
        while (strcmp(names[route->place], names[count]) != 0)
            route->place++;
        if (route->place == count && count < CARDS_MAX) {
            cards[count] = (struct card){names[count], .speed = 1};
            count++;
        }
    }
    ofi->claim = cards_order(cards, count);
    for (struct route *route = ofi->routes; route < ofi->routes + ofi->route_count; route++)
        route->place = route->place < count ? cards[route->place].place : count;
    qsort(ofi->routes, ofi->route_count, sizeof *ofi->routes, compare_efa_routes);
}

int routes_find(struct ofi *ofi)
{
    const struct weft_core *const core = ofi->core;
    const char *const named = core->setting_text(core, "ofi_provider");
    const char *const fabric = core->setting_text(core, "ofi_fabric");
    const char *const devices = core->setting_text(core, "ofi_device");
    const char *const provider = *named ? named : "efa";
    if (has_layer(provider, "weft"))
        return core->fail(core, WEFT_ERR_SETTING,
                          "ofi_provider=\"%.64s\" would run weft over itself. Name another of the "
                          "providers that `fi_info -l` lists.",
                          shown_name(provider).text);
    const int result = ask_for_the_most(ofi, provider, fabric);
    if (result != 0 && result != -FI_ENODATA)
        return core->fail(core, WEFT_ERR_SYSTEM, "libfabric cannot list its devices: %s.",
                          fi_strerror(-result));
    for (const struct fi_info *info = ofi->infos; info; info = info->next)
        ofi->route_capacity++;
    if (ofi->infos &&
        !(ofi->routes = core->allocate(core, ofi->route_capacity * sizeof *ofi->routes)))
        return core->fail(core, WEFT_ERR_MEMORY, "out of memory");
    for (struct fi_info *info = ofi->infos; info; info = info->next)
        if (is_suitable(info) && is_listed(devices, info->domain_attr->name))
            add_route(ofi, info);
    if (ofi->route_count == 0)
        return explain_no_route(ofi, provider, *fabric || (*devices && ofi->infos));
    if (family_of(provider) == FAMILY_EFA)
        order_efa_routes(ofi);
    return WEFT_OK;
}

void routes_free(struct ofi *ofi)
{
    if (ofi->routes)
        ofi->core->release(ofi->core, ofi->routes, ofi->route_capacity * sizeof *ofi->routes);
    fi_freeinfo(ofi->infos);
}

bool same_host(const union weft_socket_address *one, const union weft_socket_address *other)
{
    if (one->any.sa_family != other->any.sa_family)
        return false;
    if (one->any.sa_family == AF_INET)
        return one->v4.sin_addr.s_addr == other->v4.sin_addr.s_addr;
    return one->any.sa_family == AF_INET6 &&
           IN6_ARE_ADDR_EQUAL(&one->v6.sin6_addr, &other->v6.sin6_addr);
}

enum preference { AT_THE_ADDRESS, ELSEWHERE, LINK_LOCAL, UNUSABLE };

static enum preference preference_of(const struct route *route,
                                     const union weft_socket_address *local)
{
    const union weft_socket_address *const address = address_of(route);
    const bool same_ip = address && same_host(address, local);
    if (route->failed || (route->family == FAMILY_SOCKETS && !same_ip))
        return UNUSABLE;
    const bool link_local = address && address->any.sa_family == AF_INET6 &&
                            IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
    return same_ip ? AT_THE_ADDRESS : link_local ? LINK_LOCAL : ELSEWHERE;
}

static bool has_room(const struct route *route, struct route *const *listed, size_t count)
{
    if (route->family != FAMILY_EFA)
        return count < OTHER_ROUTES_MAX;
    return count < RAILS_MAX ||
           (count < ENDPOINTS_MAX &&
            strcmp(route_kind(route), route_kind(listed[count - RAILS_MAX])) != 0);
}

size_t routes_list(const struct ofi *ofi, const struct weft_route *ip_route, const char *kind,
                   uint32_t format, struct route *listed[ENDPOINTS_MAX])
{
    size_t count = 0;
    for (enum preference preference = 0; preference < UNUSABLE; preference++)
        for (struct route *route = ofi->routes; route < ofi->routes + ofi->route_count; route++)
            if (preference_of(route, &ip_route->local) == preference &&
                has_room(route, listed, count) &&
                (!kind ||
                 (strcmp(kind, route_kind(route)) == 0 && format == route->info->addr_format)))
                listed[count++] = route;
    return count;
}
