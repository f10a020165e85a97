/* Finding out why a fabric is missing or failed, and saying what to do about it. */
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/secret.h"
#include "ofi.h"

enum { AMAZON = 0x1d0f, EFA_DEVICES = 0xefa0, EFA_GENERATIONS = 0xf };

static unsigned long read_hex(const char *folder, const char *name)
{
    char path[PATH_MAX], text[32] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *const file = fopen(path, "re");
    if (!file)
        return 0;
    const bool read = fgets(text, sizeof text, file);
    fclose(file);
    return read ? strtoul(text, NULL, 16) : 0;
}

static bool find_efa_card(char *card, size_t capacity)
{
    glob_t found;
    *card = '\0';
    if (glob("/sys/bus/pci/devices/*", 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && !*card; i++)
            if (read_hex(found.gl_pathv[i], "vendor") == AMAZON &&
                (read_hex(found.gl_pathv[i], "device") & ~EFA_GENERATIONS) == EFA_DEVICES)
                snprintf(card, capacity, "%s", strrchr(found.gl_pathv[i], '/') + 1);
    globfree(&found);
    return *card;
}

static bool can_open_a_device(void)
{
    glob_t found;
    bool any = false;
    if (glob("/dev/infiniband/uverbs*", 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            any |= access(found.gl_pathv[i], R_OK | W_OK) == 0;
    globfree(&found);
    return any;
}

int explain_no_route(const struct ofi *ofi, const char *provider, bool filtered)
{
    const struct weft_core *const core = ofi->core;
    const bool efa = strcasecmp(provider, "efa") == 0;
    char card[64];
    const bool present = efa && find_efa_card(card, sizeof card);
    if (present && !ofi->infos && !can_open_a_device())
        return core->fail(core, WEFT_ERR_SYSTEM,
                          "this host has an EFA card (PCI %s), but no /dev/infiniband/uverbs* can "
                          "be opened. In Kubernetes, request the resource vpc.amazonaws.com/efa; "
                          "in Docker, pass --device /dev/infiniband; on the host, load the efa "
                          "driver.",
                          card);
    if (filtered)
        return core->fail(core, WEFT_ERR_UNSUPPORTED,
                          "libfabric's \"%.64s\" has nothing that matches ofi_fabric=\"%.64s\" and "
                          "ofi_device=\"%.128s\". `fi_info -t FI_EP_RDM` lists the fabrics and "
                          "domains.",
                          shown_name(provider).text,
                          shown_name(core->setting_text(core, "ofi_fabric")).text,
                          shown_name(core->setting_text(core, "ofi_device")).text);
    if (present)
        return core->fail(core, WEFT_ERR_SYSTEM,
                          "this host has an EFA card (PCI %s), but libfabric does not find it. "
                          "Install a libfabric and an rdma-core that support EFA, "
                          "and check with `FI_LOG_LEVEL=warn fi_info -p efa`.",
                          card);
    if (!*core->setting_text(core, "ofi_provider"))
        return core->fail(core, WEFT_ERR_NOT_FOUND,
                          "this host has no EFA card. To use another of libfabric's providers, "
                          "name it in ofi_provider.");
    return core->fail(core, WEFT_ERR_UNSUPPORTED,
                      "libfabric's \"%.64s\" has no reliable datagram endpoint here that weft can "
                      "use. Set ofi_provider to one that `fi_info -t FI_EP_RDM` lists.",
                      shown_name(provider).text);
}

static int explain_step(const struct weft_core *core, const struct route *route, const char *step,
                        size_t needed, int code)
{
    const char *const device = route->info->domain_attr->name;
    size_t limit_kib;
    if (route->family != FAMILY_SOCKETS && blames_lock_limit(code, &limit_kib))
        return core->fail(core, -code,
                          "cannot %s on %s: locked memory is limited to %zu KiB, and weft needs "
                          "%zu KiB besides libfabric's own buffers. Raise the limit with `ulimit "
                          "-l unlimited`, or Docker's --ulimit memlock=-1, or grant IPC_LOCK.",
                          step, device, limit_kib, needed >> 10);
    return core->fail(core, -errno_of(code),
                      "cannot %s on %s (%s): %s. FI_LOG_LEVEL=warn makes libfabric say more.", step,
                      device, route_kind(route), fi_strerror(code));
}

static size_t pool_bytes(const struct ofi *ofi)
{
    size_t bytes = 0;
    for (size_t i = 0; i < ofi->endpoint_count; i++)
        bytes += ofi->endpoints[i]->pool ? POOL_SIZE : 0;
    return bytes;
}

int explain_endpoint(const struct ofi *ofi, const struct route *route, const char *step, int code)
{
    return explain_step(ofi->core, route, step, pool_bytes(ofi) + POOL_SIZE, code);
}

int explain_registration(const struct ofi_endpoint *endpoint, size_t length, int code)
{
    struct ofi *const ofi = endpoint->ofi;
    if ((code == FI_ENOMEM || code == EPERM) && !ofi->warned) {
        ofi->warned = true;
        ofi->core->log(ofi->core, WEFT_LOG_WARN,
                       "ofi cannot lock %zu KiB more for a direct copy, so it sends such data in "
                       "packets, which is slower. Raise the limit with `ulimit -l unlimited`.",
                       length >> 10);
    }
    return explain_step(endpoint->ofi->core, endpoint->route, "register memory for a copy",
                        pool_bytes(ofi) + length, code);
}

int explain_address(const struct ofi_endpoint *endpoint, int error)
{
    const struct weft_core *const core = endpoint->ofi->core;
    const char *const device = endpoint->route->info->domain_attr->name;
    if (error == ENOMEM)
        return core->fail(core, -error, "out of memory");
    if (error == EBUSY)
        return core->fail(core, -error,
                          "%s still holds packets of an earlier link to the peer's address. A "
                          "later link can use it once those have ended.",
                          device);
    return core->fail(core, -error,
                      "%s refuses the peer's address. Check that both hosts are on one fabric.",
                      device);
}

void ofi_describe(void *self, const struct weft_link *handle, char *text, size_t capacity)
{
    (void)self;
    const struct ofi_link *const link = (const struct ofi_link *)handle;
    const struct ofi_endpoint *const endpoint = link->rails->endpoint;
    char peer[128] = "";
    size_t size = sizeof peer - 1;
    if (link->rails->address != FI_ADDR_NOTAVAIL)
        fi_av_straddr(endpoint->av, link->peer_name, peer, &size);
    const char *const scheme_end = strstr(peer, "://");
    char others[32] = "";
    uint32_t count = 0;
    for (uint32_t i = 1; i < link->rail_count; i++)
        count += link->rails[i].state != RAIL_DOWN;
    if (count > 0)
        snprintf(others, sizeof others, ", copying on %" PRIu32 " cards", 1 + count);
    snprintf(text, capacity, "%s %s%s%s%s", route_kind(endpoint->route),
             endpoint->route->info->domain_attr->name, *peer ? " to " : "",
             scheme_end ? scheme_end + 3 : peer, others);
}

void explain_link(const struct ofi_link *link)
{
    struct ofi *const ofi = link->ofi;
    const bool blocked = link->rails->endpoint->route->family == FAMILY_EFA &&
                         (link->error == EHOSTUNREACH || link->error == ETIMEDOUT);
    char route[160];
    ofi_describe(ofi, &link->link, route, sizeof route);
    ofi->core->fail(ofi->core, link->error, "%s on %s: %s.%s", link->cause, route,
                    fi_strerror(link->error),
                    blocked ? " EFA needs both hosts in one availability zone, and in a security "
                              "group that allows all traffic to and from itself."
                            : "");
}

void warn_of_rail(const struct rail *rail, int error)
{
    struct ofi *const ofi = rail->link->ofi;
    char route[160];
    ofi_describe(ofi, &rail->link->link, route, sizeof route);
    ofi->core->log(ofi->core, ofi->warned_of_rail ? WEFT_LOG_INFO : WEFT_LOG_WARN,
                   "ofi: copies by %s fail (%s), so the link goes on without that card: %s. "
                   "`weft doctor` tries each card of both hosts.",
                   rail->endpoint->route->info->domain_attr->name, fi_strerror(error), route);
    ofi->warned_of_rail = true;
}
