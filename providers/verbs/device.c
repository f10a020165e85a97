/* Finding the devices that the settings allow, and reading their ports' tables. */
#include <endian.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/secret.h"
#include "verbs.h"

static void read_gids(struct port *port)
{
    struct ibv_context *const context = port->device->context;
    const size_t capacity = (size_t)port->device->limits.phys_port_cnt * port->state.gid_tbl_len;
    struct ibv_gid_entry *const entries = calloc(capacity + 1, sizeof *entries);
    const ssize_t count = entries ? ibv_query_gid_table(context, entries, capacity, 0) : 0;
    for (ssize_t i = 0; i < count; i++) {
        const struct ibv_gid_entry *const entry = &entries[i];
        if (entry->port_num == port->number && entry->gid_index < GIDS_MAX) {
            port->gids[entry->gid_index].value = entry->gid;
            port->gids[entry->gid_index].kind = gid_kind_of(entry);
        }
    }
    free(entries);
}

/* A port that cannot be read counts as down. */
static void read_port(struct port *port)
{
    struct ibv_context *const context = port->device->context;
    memset(&port->state, 0, sizeof *port - offsetof(struct port, state));
    if (port->device->failure || ibv_query_port(context, port->number, &port->state) != 0)
        port->state.state = IBV_PORT_DOWN;
    if (port->state.state < IBV_PORT_ACTIVE)
        return;
    read_gids(port);
    if (port->state.link_layer == IBV_LINK_LAYER_ETHERNET)
        port->traffic_class = port_traffic_class("/sys", port);
    for (int i = 0; i < MIN(port->state.pkey_tbl_len, PKEYS_MAX); i++) {
        __be16 pkey;
        if (ibv_query_pkey(context, port->number, i, &pkey) == 0)
            port->pkeys[i] = be16toh(pkey);
    }
}

void ports_refresh(struct verbs *verbs)
{
    events_read(verbs);
    if (!verbs->ports_stale)
        return;
    verbs->unresolved_count = 0; /* the change may have mended them */
    for (size_t i = 0; i < verbs->port_count; i++) {
        struct port *const port = &verbs->ports[i];
        struct route route;
        read_port(port);
        if (!route_by_port(port, &verbs->criteria, &route))
            port->speed = route_speed(&route);
    }
    verbs->ports_stale = false;
}

int fail_ports(const struct verbs *verbs, const struct criteria *criteria, int result)
{
    char text[2 * REASON_SIZE] = "";
    if (criteria->remote)
        snprintf(text, sizeof text, " %s was offered.", gid_kind_name(criteria->remote->kind));
    for (const struct port *port = verbs->ports; port < verbs->ports + verbs->port_count; port++) {
        const size_t used = strlen(text);
        struct route route;
        snprintf(text + used, sizeof text - used, " %s port %u %s.", port->name, port->number,
                 port->device->failure ? "has failed. See the kernel's log"
                                       : route_by_port(port, criteria, &route));
    }
    return FAIL(verbs, result, "%s", text + 1);
}

/* Whether the kernel knows a channel adapter, which libibverbs may be unable to see. */
static bool kernel_has_adapter(void)
{
    glob_t files;
    bool found = false;
    if (glob("/sys/class/infiniband/*/node_type", 0, NULL, &files) != 0)
        return false;
    for (size_t i = 0; i < files.gl_pathc && !found; i++) {
        FILE *const file = fopen(files.gl_pathv[i], "re");
        if (file) {
            found = fgetc(file) == '0' + IBV_NODE_CA;
            fclose(file);
        }
    }
    globfree(&files);
    return found;
}

/* On failure it leaves the reason in `why`. */
static void open_device(struct verbs *verbs, struct ibv_device *found, char why[REASON_SIZE])
{
    const struct weft_core *const core = verbs->core;
    if (found->transport_type == IBV_TRANSPORT_IWARP) {
        snprintf(why, REASON_SIZE,
                 "%s speaks iWARP, which this provider does not. Switch it to RoCE, or set "
                 "ofi_provider=verbs;ofi_rxm.",
                 found->name);
        return;
    }
    struct device *const device = core->allocate(core, sizeof *device);
    if (device) {
        device->verbs = verbs;
        device->index = verbs->device_count;
        list_init(&device->windows.idle);
        for (size_t i = 0; i < RAIL_BUCKETS; i++)
            list_init(&device->rails[i]);
        device->context = ibv_open_device(found);
    }
    if (device && device->context && ibv_query_device(device->context, &device->limits) == 0 &&
        events_watch(device, device->context->async_fd)) {
        verbs->devices[verbs->device_count++] = device;
        return;
    }
    snprintf(why, REASON_SIZE,
             "cannot open %s: %m. This process needs to read and write /dev/infiniband/%s.",
             found->name, found->dev_name);
    if (device && device->context)
        ibv_close_device(device->context);
    if (device)
        core->release(core, device, sizeof *device);
}

static int open_listed(struct verbs *verbs)
{
    const char *const wanted = verbs->core->setting_text(verbs->core, "verbs_device");
    struct ibv_device **const list = ibv_get_device_list(NULL);
    char why[REASON_SIZE] = "";
    bool any = false;
    for (struct ibv_device **at = list; at && *at && verbs->device_count < PORTS_MAX; at++) {
        /* EFA and usNIC have no reliable connections. */
        if ((*at)->transport_type != IBV_TRANSPORT_IB &&
            (*at)->transport_type != IBV_TRANSPORT_IWARP)
            continue;
        any = true;
        if (is_listed(wanted, (*at)->name))
            open_device(verbs, *at, why);
    }
    if (list)
        ibv_free_device_list(list);
    if (verbs->device_count > 0)
        return WEFT_OK;
    if (*why)
        return FAIL(verbs, WEFT_ERR_SYSTEM, "%s", why);
    if (any)
        return FAIL(verbs, WEFT_ERR_UNSUPPORTED,
                    "verbs_device=%.64s matches no device. `ibv_devices` lists them.",
                    shown_name(wanted).text);
    if (kernel_has_adapter())
        return FAIL(verbs, WEFT_ERR_SYSTEM,
                    "this host has an RDMA device that libibverbs cannot see. Install its driver "
                    "(ibverbs-providers), and give a container /dev/infiniband.");
    return FAIL(verbs, WEFT_ERR_NOT_FOUND, "this host has no InfiniBand or RoCE device.");
}

static int list_ports(struct verbs *verbs)
{
    const uint64_t wanted = verbs->core->setting_number(verbs->core, "verbs_port");
    struct {
        struct device *device;
        uint8_t number;
    } found[PORTS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < verbs->device_count; i++)
        for (int number = 1; number <= verbs->devices[i]->limits.phys_port_cnt; number++)
            if ((wanted == UNSET || wanted == (uint64_t)number) && count < PORTS_MAX) {
                found[count].device = verbs->devices[i];
                found[count++].number = (uint8_t)number;
            }
    if (count == 0)
        return FAIL(verbs, WEFT_ERR_UNSUPPORTED,
                    "no device has the port that verbs_port names. `rdma link` lists them.");
    verbs->ports = verbs->core->allocate(verbs->core, count * sizeof *verbs->ports);
    if (!verbs->ports)
        return FAIL(verbs, WEFT_ERR_MEMORY, "out of memory.");
    for (size_t i = 0; i < count; i++) {
        verbs->ports[i].device = found[i].device;
        verbs->ports[i].name = device_name(found[i].device);
        verbs->ports[i].number = found[i].number;
    }
    verbs->port_count = count;
    verbs->ports_stale = true;
    return WEFT_OK;
}

static void order_ports(struct verbs *verbs)
{
    struct card cards[PORTS_MAX];
    for (size_t i = 0; i < verbs->port_count; i++)
        cards[i] =
            (struct card){verbs->ports[i].name, verbs->ports[i].number, verbs->ports[i].speed};
    verbs->claim = cards_order(cards, verbs->port_count);
    for (size_t i = 0; i < verbs->port_count; i++)
        verbs->ports[i].place = cards[i].place;
}

/* One device starts now, so that too little locked memory shows when the endpoint opens. */
static int start_best(struct verbs *verbs)
{
    struct route routes[PORTS_MAX];
    char why[REASON_SIZE];
    ports_refresh(verbs);
    order_ports(verbs);
    const size_t count = routes_rank(verbs->ports, verbs->port_count, &verbs->criteria, routes);
    if (count == 0)
        return fail_ports(verbs, &verbs->criteria, WEFT_ERR_UNREACHABLE);
    for (size_t i = 0; i < count; i++)
        if (buffers_start(routes[i].port->device, why) == 0)
            return WEFT_OK;
    return FAIL(verbs, WEFT_ERR_SYSTEM, "%s", why);
}

int devices_open(struct verbs *verbs)
{
    int status = open_listed(verbs);
    if (status == WEFT_OK)
        status = list_ports(verbs);
    return status == WEFT_OK ? start_best(verbs) : status;
}

void devices_close(struct verbs *verbs)
{
    const struct weft_core *const core = verbs->core;
    for (size_t i = 0; i < verbs->device_count; i++) {
        windows_stop(verbs->devices[i]);
        queues_stop(verbs->devices[i]);
        ibv_close_device(verbs->devices[i]->context);
        core->release(core, verbs->devices[i], sizeof(struct device));
    }
    if (verbs->claim >= 0)
        close(verbs->claim);
    if (verbs->ports)
        core->release(core, verbs->ports, verbs->port_count * sizeof *verbs->ports);
}
