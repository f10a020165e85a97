/* Asking libfabric what this host has, and choosing among it. */
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/secret.h"
#include "ofi.h"

/* OFI_GETINFO_HIDDEN, which libfabric keeps out of its headers. */
#define LIST_HIDDEN (1ULL << 60)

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

static int ask(const char *provider, const char *fabric, uint64_t caps, struct fi_info **infos)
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
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(provider);
    hints->fabric_attr->name = *fabric ? strdup(fabric) : NULL;
    /* Below 1.18, the first two generations of EFA leave their RDMA off. */
    const uint32_t version = MIN(fi_version(), (uint32_t)FI_VERSION(1, 18));
    /* MPI programs set FI_PROVIDER=weft, which must not hide the card from weft itself. */
    const uint64_t flags = family_of(provider) == FAMILY_EFA ? LIST_HIDDEN : 0;
    const int result = hints->fabric_attr->prov_name && (hints->fabric_attr->name || !*fabric)
                           ? fi_getinfo(version, NULL, NULL, flags, hints, infos)
                           : -FI_ENOMEM;
    fi_freeinfo(hints);
    return result;
}

static int ask_for_hardware(const char *provider, const char *fabric, struct fi_info **infos)
{
    const int result = ask(provider, fabric, FI_MSG | FI_RMA, infos);
    return result == -FI_ENODATA ? ask(provider, fabric, FI_MSG, infos) : result;
}

static bool has_soft_roce(void)
{
    glob_t found;
    const bool any = glob("/sys/class/infiniband/*/parent", 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

/* Some defaults of libfabric's verbs provider can be changed only by environment variables, which
 * it reads once. So set them just for this call. */
static int ask_for_verbs(const char *provider, const char *fabric, struct fi_info **infos)
{
    const char *variables[][2] = {
        /* Its cache of registrations hooks the allocator, and keeps closed keys alive. */
        {"FI_MR_CACHE_MAX_COUNT", "0"},
        /* Its buffers would lock 33 MiB. This is RXM_PACKET_SIZE. */
        {"FI_OFI_RXM_BUFFER_SIZE", "4096"},
        /* Its shared receive queue would take four times as many buffers as it begins with. */
        {"FI_OFI_RXM_MSG_RX_SIZE", "256"},
        /* Its completion queue for 1024 peers is larger than Soft-RoCE allows. */
        {"FI_UNIVERSE_SIZE", has_soft_roce() ? "64" : NULL},
    };
    enum { COUNT = sizeof variables / sizeof *variables };
    bool ours[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        ours[i] = variables[i][1] && !secure_getenv(variables[i][0]) &&
                  setenv(variables[i][0], variables[i][1], 0) == 0;
    const int result = ask_for_hardware(provider, fabric, infos);
    for (size_t i = 0; i < COUNT; i++)
        if (ours[i])
            unsetenv(variables[i][0]);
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
    return route->device == earlier->device &&
           strcmp(route_kind(route), route_kind(earlier)) == 0 &&
           one->src_addrlen == other->src_addrlen &&
           (!one->src_addrlen || memcmp(one->src_addr, other->src_addr, one->src_addrlen) == 0);
}

static void add_route(struct ofi *ofi, struct fi_info *info)
{
    struct route route = {info, family_of(info->fabric_attr->prov_name), ofi->device_count};
    for (size_t i = 0; i < ofi->route_count; i++) {
        if (strcmp(ofi->routes[i].info->domain_attr->name, info->domain_attr->name) == 0)
            route.device = ofi->routes[i].device;
        if (repeats(&route, &ofi->routes[i]))
            return;
    }
    ofi->device_count += route.device == ofi->device_count;
    ofi->routes[ofi->route_count++] = route;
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
    const enum family family = family_of(provider);
    const int result = family == FAMILY_VERBS ? ask_for_verbs(provider, fabric, &ofi->infos)
                       : family == FAMILY_EFA ? ask_for_hardware(provider, fabric, &ofi->infos)
                                              : ask(provider, fabric, FI_MSG, &ofi->infos);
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
    /* Any EFA card reaches any other, so the processes of a host spread over its cards. */
    if (family == FAMILY_EFA)
        ofi->first_device = (uint32_t)getpid() % ofi->device_count;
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

/* Lower is better, and no two are equal. UINT64_MAX means that the route cannot be used. */
static uint64_t cost_of(const struct ofi *ofi, size_t index, const union weft_socket_address *local)
{
    const struct route *const route = &ofi->routes[index];
    const union weft_socket_address *const address = address_of(route);
    const bool same_ip = address && same_host(address, local);
    if (route->failed || (route->family == FAMILY_SOCKETS && !same_ip))
        return UINT64_MAX;
    const bool link_local = address && address->any.sa_family == AF_INET6 &&
                            IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
    const uint64_t priority = same_ip ? 0 : 1 + link_local;
    const uint64_t turn =
        (route->device + ofi->device_count - ofi->first_device) % ofi->device_count;
    return 1 + (priority << 48 | turn << 24 | index);
}

struct route *route_choose(const struct ofi *ofi, const struct weft_route *ip_route,
                           uint32_t choice, const char *kind, uint32_t format)
{
    struct route *best = NULL;
    uint64_t passed = 0;
    for (uint32_t round = 0; round <= choice; round++) {
        uint64_t lowest = UINT64_MAX;
        best = NULL;
        for (size_t i = 0; i < ofi->route_count; i++) {
            struct route *const route = &ofi->routes[i];
            const uint64_t cost = cost_of(ofi, i, &ip_route->local);
            if (cost <= passed || cost >= lowest ||
                (kind &&
                 (strcmp(kind, route_kind(route)) != 0 || format != route->info->addr_format)))
                continue;
            lowest = cost;
            best = route;
        }
        passed = lowest;
    }
    return best;
}
