/* Which paths there are between two hosts, and which of them share a row of the table. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "examination.h"
#include "probe.h"
#include "survey.h"

/* Of each host. Its addresses come best first. */
enum { ADDRESSES_MAX = 32, DEVICES_MAX = 32 };
enum { ORIGIN_CHOSEN = 0, ORIGIN_TCP = 1, ORIGIN_RDMA = ORIGIN_TCP + ADDRESSES_MAX };
_Static_assert(ORIGIN_RDMA + RDMA_PROVIDERS * DEVICES_MAX <= ORIGINS_MAX,
               "each path has an origin");

/* ---- Addresses ---- */

/* Splits "10.0.0.7/24" into the fields "ip" and "network", unless it is loopback or link-local. */
static void read_address(json_t *interface)
{
    const char *const whole = text_at(interface, "address");
    const size_t length = strcspn(whole, "/");
    const char *const ip = phrase("%.*s", (int)length, whole);
    const int family = strchr(ip, ':') ? AF_INET6 : AF_INET;
    const unsigned long prefix = whole[length] ? strtoul(whole + length + 1, NULL, 10) : 0;
    char network[INET6_ADDRSTRLEN];
    struct in6_addr bytes = {0};
    json_object_set_new(interface, "ip", json_string(ip));
    if (inet_pton(family, ip, &bytes) != 1 || starts_with(ip, "127.") ||
        starts_with(ip, "169.254.") ||
        (family == AF_INET6 && (IN6_IS_ADDR_LOOPBACK(&bytes) || IN6_IS_ADDR_LINKLOCAL(&bytes))))
        return;
    for (unsigned long bit = prefix; bit < 8 * sizeof bytes; bit++)
        bytes.s6_addr[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
    inet_ntop(family, &bytes, network, sizeof network);
    json_object_set_new(interface, "network", json_string(phrase("%s/%lu", network, prefix)));
}

const char *global_address(const json_t *interface)
{
    return is_set(interface, "used") && *text_at(interface, "network") ? text_at(interface, "ip")
                                                                       : NULL;
}

const json_t *interface_with(const struct host *host, const char *address)
{
    const json_t *interface;
    EACH (interface, json_object_get(host->survey, "interfaces"))
        if (same(text_at(interface, "ip"), address))
            return interface;
    return NULL;
}

const json_t *interface_on(const struct host *host, const char *network)
{
    const json_t *interface;
    EACH (interface, json_object_get(host->survey, "interfaces"))
        if (global_address(interface) && same(text_at(interface, "network"), network))
            return interface;
    return NULL;
}

/* The address in "10.0.0.7:20011 via eth0" or "[fd00::7]:20011". */
static const char *address_in(const char *route)
{
    if (*route == '[')
        return phrase("%.*s", (int)strcspn(route + 1, "]%"), route + 1);
    return phrase("%.*s", (int)strcspn(route, ": "), route);
}

/* ---- Planning ---- */

static struct path *add_path(struct examination *exam, size_t from, size_t to, enum path_type type,
                             uint32_t origin)
{
    const size_t count = exam->path_count++;
    if ((count & (count - 1)) == 0) {
        struct path *const grown = allocate(2 * count + 1, sizeof *grown);
        if (count > 0)
            memcpy(grown, exam->paths, count * sizeof *grown);
        free(exam->paths);
        exam->paths = grown;
    }
    struct path *const path = &exam->paths[count];
    *path = (struct path){.from = from, .to = to, .type = type, .origin = origin};
    path->index = count - exam->pairs[from * exam->host_count];
    path->provider = path->interface = path->network = path->address = "";
    path->error = path->route = path->seen_from = path->passed_over = path->cipher = "";
    return path;
}

static void plan_tcp(struct examination *exam, size_t from, size_t to)
{
    const json_t *interface;
    uint32_t count = 0;
    EACH (interface, json_object_get(exam->hosts[to].survey, "interfaces")) {
        const char *const address = global_address(interface);
        /* Nobody can say where a connection to a duplicate address ought to lead. */
        if (!address || is_set(interface, "duplicate") || count == ADDRESSES_MAX ||
            interface_with(&exam->hosts[from], address))
            continue;
        const json_t *const own = interface_on(&exam->hosts[from], text_at(interface, "network"));
        /* Nor where the answers to one go. */
        if (is_set(own, "duplicate"))
            continue;
        struct path *const path = add_path(exam, from, to, PATH_TCP, ORIGIN_TCP + count++);
        path->provider = "tcp";
        path->address = address;
        path->network = own ? text_at(own, "network") : ROUTED;
        path->interface = own ? phrase("%s", text_at(own, "name")) : "";
    }
}

static void plan_rdma(struct examination *exam, size_t from, size_t to, uint32_t kind)
{
    const char *const provider = rdma_providers[kind], *last = "";
    const json_t *const survey = exam->hosts[from].survey, *device;
    uint32_t count = 0;
    if (!is_set(provider_of(survey, provider), "used") ||
        !is_set(provider_of(exam->hosts[to].survey, provider), "used"))
        return;
    EACH (device, json_object_get(survey, "devices")) {
        /* A device is listed once for each of its ports. */
        if (!is_set(device, "used") || !same(text_at(device, "provider"), provider) ||
            same(text_at(device, "name"), last) || count == DEVICES_MAX)
            continue;
        struct path *const path =
            add_path(exam, from, to, PATH_RDMA, ORIGIN_RDMA + kind * DEVICES_MAX + count++);
        path->provider = provider;
        path->interface = last = phrase("%s", text_at(device, "name"));
    }
    if (count == 0)
        add_path(exam, from, to, PATH_RDMA, ORIGIN_RDMA + kind * DEVICES_MAX)->provider = provider;
}

static void mark_duplicates(const struct examination *exam, size_t owner)
{
    json_t *interface;
    EACH (interface, json_object_get(exam->hosts[owner].survey, "interfaces"))
        for (size_t other = 0; other < exam->host_count && global_address(interface); other++)
            if (other != owner &&
                global_address(interface_with(&exam->hosts[other], global_address(interface))))
                json_object_set_new(interface, "duplicate", json_true());
}

static void plan_pair(struct examination *exam, size_t from, size_t to)
{
    const struct host *const a = &exam->hosts[from], *const b = &exam->hosts[to];
    if (from == to || a->lost || is_set(a->survey, "unfit") || !*text_at(b->target, "address"))
        return;
    if (!*text_at(a->survey, "failure") && !*text_at(b->survey, "failure"))
        add_path(exam, from, to, PATH_CHOSEN, ORIGIN_CHOSEN);
    if (number_at(b->target, "port") == 0)
        return;
    for (uint32_t kind = 0; kind < RDMA_PROVIDERS; kind++)
        plan_rdma(exam, from, to, kind);
    plan_tcp(exam, from, to);
}

void paths_plan(struct examination *exam)
{
    const size_t count = exam->host_count;
    json_t *interface;
    for (size_t i = 0; i < count; i++)
        EACH (interface, json_object_get(exam->hosts[i].survey, "interfaces"))
            read_address(interface);
    for (size_t i = 0; i < count; i++)
        mark_duplicates(exam, i);
    exam->pairs = allocate(count * count + 1, sizeof *exam->pairs);
    for (size_t pair = 0; pair < count * count; pair++) {
        plan_pair(exam, pair / count, pair % count);
        exam->pairs[pair + 1] = exam->path_count;
    }
}

struct path *pair_begin(const struct examination *exam, size_t from, size_t to)
{
    return exam->paths + exam->pairs[from * exam->host_count + to];
}

const struct path *chosen_path(const struct examination *exam, size_t from, size_t to)
{
    EACH_PATH_BETWEEN (path, exam, from, to)
        if (path->type == PATH_CHOSEN && path->outcome != OUTCOME_UNKNOWN)
            return path;
    return NULL;
}

/* ---- To the prober, and back ---- */

json_t *path_order(const struct examination *exam, const struct path *path)
{
    const struct host *const host = &exam->hosts[path->to];
    const int port = (int)number_at(host->target, "port");
    const char *const address = path->type != PATH_TCP ? text_at(host->target, "address")
                                : strchr(path->address, ':')
                                    ? phrase("[%s]:%d", path->address, port)
                                    : phrase("%s:%d", path->address, port);
    return json_pack("{s:i, s:s, s:s, s:s, s:i, s:b}", "origin", (int)path->origin, "provider",
                     path->provider, "device", path->type == PATH_RDMA ? path->interface : "",
                     "address", address, "rank", (int)host->rank, "rdma",
                     path->type != PATH_TCP && uses_rdma(exam->hosts[path->from].survey));
}

void path_record(struct path *path, const json_t *result)
{
    if (!result)
        return;
    path->outcome = is_set(result, "works")     ? OUTCOME_WORKS
                    : is_set(result, "reached") ? OUTCOME_SMALL_ONLY
                                                : OUTCOME_FAILS;
    path->refused = is_set(result, "refused");
    path->passed = number_at(result, "passed");
    path->error = phrase("%s", text_at(result, "error"));
    path->route = phrase("%s", text_at(result, "route"));
    path->passed_over = phrase("%s", text_at(result, "passed_over"));
    path->cipher = phrase("%s", text_at(result, "cipher"));
    if (path->type == PATH_CHOSEN)
        path->provider = phrase("%s", text_at(result, "provider"));
    if (!same(path->provider, "tcp") || path->outcome == OUTCOME_FAILS)
        return;
    const char *const via = strstr(path->route, " via ");
    path->interface = via ? via + strlen(" via ") : path->interface;
    path->address = path->type == PATH_CHOSEN ? address_in(path->route) : path->address;
    path->seen_from = address_in(text_at(result, "seen_as"));
}

/* ---- The table ---- */

/* The path that was tried by itself, and that weft's choice took too. */
static struct path *twin_of(const struct examination *exam, const struct path *chosen)
{
    struct path *twin = NULL;
    EACH_PATH_BETWEEN (path, exam, chosen->from, chosen->to) {
        if (path == chosen || !same(path->provider, chosen->provider) ||
            path->outcome < chosen->outcome || !same(path->address, chosen->address))
            continue;
        if (!twin || same(path->route, chosen->route))
            twin = path;
    }
    return twin;
}

static bool tcp_gets_through(const struct examination *exam, size_t from, size_t to)
{
    EACH_PATH_BETWEEN (path, exam, from, to)
        if (same(path->provider, "tcp") && path->outcome > OUTCOME_FAILS)
            return true;
    return false;
}

/* An address on no common subnet is often private to its host, as a bridge for containers is. So it
 * is no fault if that fails while another route works. */
static bool deserves_a_row(const struct examination *exam, const struct path *path)
{
    if (path->type == PATH_CHOSEN)
        return path->outcome > OUTCOME_FAILS && !twin_of(exam, path);
    if (path->outcome == OUTCOME_FAILS && same(path->network, ROUTED))
        return !tcp_gets_through(exam, path->from, path->to);
    return path->outcome != OUTCOME_UNKNOWN;
}

void paths_arrange(struct examination *exam)
{
    json_t *const rows = json_object();
    EACH_PATH (path, exam) {
        path->listed = deserves_a_row(exam, path);
        path->due = path->listed && path->outcome == OUTCOME_WORKS;
        if (path->type == PATH_CHOSEN && path->outcome == OUTCOME_WORKS)
            (path->listed ? path : twin_of(exam, path))->used = true;
        if (!path->listed)
            continue;
        const char *const key = phrase("%s %s %s", path->provider, path->network,
                                       path->type == PATH_RDMA ? path->interface : "");
        if (!json_object_get(rows, key))
            json_object_set_new(rows, key, json_integer((json_int_t)exam->row_count++));
        path->row = (size_t)number_at(rows, key);
    }
    json_decref(rows);
}
