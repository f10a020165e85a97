/* What the probes show. The paths that share a fault make one finding, which quotes the first. */
#include <string.h>

#include "examination.h"
#include "findings.h"
#include "probe.h"
#include "survey.h"

struct group {
    const struct examination *exam;
    const struct path *first;
    size_t count, tried;
    json_t *from, *to, *all; /* names of hosts */
    json_t *pairs;           /* "A and B", as keys */
    const char *centre;      /* the host that is in each of several pairs, or NULL */
};

typedef bool symptom(const struct examination *exam, const struct path *path);
typedef void diagnosis(const struct group *group);

#define ANY_ROW SIZE_MAX

static const char *name_of(const struct examination *exam, size_t host)
{
    return exam->hosts[host].name;
}

static void join_group(struct group *group, const struct path *path)
{
    const char *const from = name_of(group->exam, path->from), *const to =
                                                                   name_of(group->exam, path->to);
    const bool forward = path->from < path->to;
    group->first = group->count++ ? group->first : path;
    names_add(group->from, from);
    names_add(group->to, to);
    names_add(group->all, from);
    names_add(group->all, to);
    json_object_set_new(group->pairs, phrase("%s and %s", forward ? from : to, forward ? to : from),
                        json_true());
}

static void examine(const struct examination *exam, size_t row, symptom *shows, diagnosis *diagnose)
{
    struct group group = {.exam = exam,
                          .from = json_array(),
                          .to = json_array(),
                          .all = json_array(),
                          .pairs = json_object()};
    size_t appearances[PROBED_HOSTS_MAX] = {0};
    EACH_PATH (path, exam) {
        if (row != ANY_ROW && (!path->listed || path->row != row))
            continue;
        group.tried++;
        if (!shows(exam, path))
            continue;
        join_group(&group, path);
        appearances[path->from]++;
        appearances[path->to]++;
    }
    for (size_t i = 0; json_object_size(group.pairs) > 1 && i < exam->host_count; i++)
        group.centre = appearances[i] == group.count ? name_of(exam, i) : group.centre;
    if (group.count > 0)
        diagnose(&group);
    json_decref(group.from);
    json_decref(group.to);
    json_decref(group.all);
    json_decref(group.pairs);
}

static void blame(json_t *finding, const json_t *names)
{
    const json_t *name;
    EACH (name, names)
        finding_concerns(finding, json_string_value(name));
}

/* A fault of several pairs is most likely that of the host which they have in common. */
static void blame_pairs(const struct group *group, json_t *finding)
{
    group->centre ? finding_concerns(finding, group->centre) : blame(finding, group->all);
}

/* ---- Words ---- */

static const char *between(const struct group *group)
{
    enum { SHOWN = 3 };
    const size_t hosts = group->exam->host_count, count = json_object_size(group->pairs);
    const char *text = "", *pair;
    const json_t *unused;
    size_t shown = 0;
    if (hosts > 2 && count == hosts * (hosts - 1) / 2)
        return "between any two hosts";
    if (group->centre && count == hosts - 1)
        return phrase("between %s and any other host", group->centre);
    json_object_foreach (group->pairs, pair, unused) {
        if (shown == SHOWN)
            return phrase("%s, and in %zu more of the pairs", text, count - shown);
        text = phrase("%s%sbetween %s", text, shown++ ? ", " : "", pair);
    }
    return text;
}

static const char *network_of(const struct path *path)
{
    if (same(path->network, ROUTED))
        return "the routed network";
    if (*path->network)
        return phrase("%s (%s)", path->network, path->interface);
    return *path->interface ? phrase("%s on %s", path->provider, path->interface) : path->provider;
}

/* An error of weft's has a heading, an indented line of two columns for each attempt, and advice.
 */
static const char *example(const struct group *group)
{
    const struct path *const path = group->first;
    const char *const indent = strstr(path->error, "\n  ");
    const char *const start = indent ? indent + 3 : path->error;
    const char *const line = phrase("%.*s", (int)strcspn(start, "\n"), start);
    const char *const gap = strstr(line, "  ");
    /* Of a refusal for want of a provider, only the failed offer has not been reported yet. */
    const char *const offer = strstr(line, phrase("; %s: ", path->provider));
    if (path->type == PATH_RDMA && offer) {
        const char *const stop = strstr(offer, ". ");
        return phrase("From %s to %s: %.*s", name_of(group->exam, path->from),
                      name_of(group->exam, path->to),
                      (int)(stop ? (size_t)(stop - offer) - 1 : strlen(offer) - 2), offer + 2);
    }
    return phrase("From %s to %s: %s", name_of(group->exam, path->from),
                  name_of(group->exam, path->to),
                  gap ? phrase("%.*s: %s", (int)(gap - line), line, gap + strspn(gap, " ")) : line);
}

static const char *open_ports(const struct group *group)
{
    const char *const ports = setting_of(group->exam->hosts[group->first->to].survey, "ports");
    return *ports ? phrase("open TCP ports %s", ports)
                  : "open a range of TCP ports (and set WEFT_PORTS to it)";
}

/* ---- Pairs that cannot talk ---- */

static bool has_tcp_path(const struct examination *exam, size_t a, size_t b)
{
    for (int back = 0; back < 2; back++)
        EACH_PATH_BETWEEN (path, exam, back ? b : a, back ? a : b)
            if (same(path->provider, "tcp") && path->outcome == OUTCOME_WORKS)
                return true;
    return false;
}

static bool allows_tcp(const struct examination *exam, size_t host)
{
    return is_set(provider_of(exam->hosts[host].survey, "tcp"), "used");
}

/* One direction is enough, as the other side is asked to connect back. A job also has more time
 * than a probe to get past dead RDMA routes and fall back to TCP. But a refusal is final. */
static bool cannot_talk(const struct examination *exam, const struct path *path)
{
    if (path->type != PATH_CHOSEN || path->outcome == OUTCOME_WORKS ||
        path->outcome == OUTCOME_UNKNOWN)
        return false;
    if (path->refused)
        return true;
    if (allows_tcp(exam, path->from) && allows_tcp(exam, path->to) &&
        has_tcp_path(exam, path->from, path->to))
        return false;
    const struct path *const back = chosen_path(exam, path->to, path->from);
    return back ? back->outcome != OUTCOME_WORKS : path->outcome == OUTCOME_SMALL_ONLY;
}

static void diagnose_silence(const struct group *group)
{
    const struct path *const path = group->first;
    json_t *const findings = group->exam->findings;
    json_t *const finding =
        path->outcome == OUTCOME_SMALL_ONLY
            ? finding_add(findings, KIND_UNREACHABLE,
                          phrase("Only small messages pass %s, so a job would start and then fail.",
                                 between(group)),
                          "Give both ends and all between them the same MTU.")
            : finding_quote(findings, KIND_UNREACHABLE,
                            phrase("There is no way %s.\nOn %s: ", between(group),
                                   name_of(group->exam, path->from)),
                            path->error);
    blame_pairs(group, finding);
}

/* ---- Firewalls and NAT ---- */

static bool is_translated(const struct examination *exam, const struct path *path)
{
    return *path->seen_from && !interface_with(&exam->hosts[path->from], path->seen_from);
}

static const struct path *way_through(const struct examination *exam, const struct path *like,
                                      size_t from, size_t to)
{
    EACH_PATH_BETWEEN (path, exam, from, to)
        if (path->listed && path->row == like->row && path->outcome > OUTCOME_FAILS)
            return path;
    return NULL;
}

/* Every provider's link begins over TCP, so where TCP fails, the other failures add nothing. */
static bool is_explained_by_tcp(const struct examination *exam, const struct path *failed)
{
    EACH_PATH_BETWEEN (path, exam, failed->from, failed->to)
        if (path->type != PATH_RDMA && path->outcome == OUTCOME_WORKS &&
            !same(path->provider, "relay"))
            return false;
    return failed->type == PATH_RDMA;
}

static bool works_only_backwards(const struct examination *exam, const struct path *path)
{
    return path->type == PATH_TCP && path->outcome == OUTCOME_FAILS &&
           !way_through(exam, path, path->from, path->to) &&
           way_through(exam, path, path->to, path->from);
}

/* Do not blame a firewall if the host that cannot be reached is behind NAT. */
static bool is_one_way(const struct examination *exam, const struct path *path)
{
    return works_only_backwards(exam, path) &&
           !(same(path->network, ROUTED) &&
             is_translated(exam, way_through(exam, path, path->to, path->from)));
}

static void diagnose_one_way(const struct group *group)
{
    json_t *const finding = finding_add(
        group->exam->findings, KIND_ONE_WAY,
        phrase("On %s, connections from %s to %s fail, while those the other way pass. Jobs still "
               "run, because weft asks the other side to connect. But Open MPI through libfabric, "
               "and programs that use only MPI sessions, need a gateway.\n%s",
               network_of(group->first), names_phrase(group->from), names_phrase(group->to),
               example(group)),
        phrase("In the firewall or security group, %s for connections from %s to %s. Or set "
               "WEFT_GATEWAY.",
               open_ports(group), names_phrase(group->from), names_phrase(group->to)));
    blame_pairs(group, finding);
}

/* A dead device is refused in words. Without them, the offers of others have used up the time. */
static bool is_undecided(const struct examination *exam, const struct path *path)
{
    return path->type == PATH_RDMA && path->outcome == OUTCOME_FAILS &&
           same(path->error, NO_ANSWER) && !is_explained_by_tcp(exam, path);
}

static void diagnose_undecided(const struct group *group)
{
    blame_pairs(group,
                finding_add(group->exam->findings, KIND_UNTESTED,
                            phrase("The trial of %s did not end in time %s.",
                                   network_of(group->first), between(group)),
                            "Mend or leave out any dead device, as those hold up the others. Or "
                            "raise --timeout."));
}

/* Hosts with no common subnet need not reach each other directly, if they have a gateway. */
static bool is_dead(const struct examination *exam, const struct path *path)
{
    return path->outcome == OUTCOME_FAILS && !same(path->network, ROUTED) &&
           !works_only_backwards(exam, path) && !is_explained_by_tcp(exam, path) &&
           !is_undecided(exam, path);
}

static const char *cure_for_dead(const struct group *group)
{
    const struct path *const path = group->first;
    if (same(path->provider, "ofi"))
        return "Check the fabric with `fi_pingpong`. EFA needs one availability zone, and a "
               "security group that allows all traffic to and from itself.";
    if (same(path->provider, "verbs"))
        return "Check the fabric with `ibv_rc_pingpong`. RoCE v2 needs UDP port 4791. If the "
               "device is not meant for the job, name the others in WEFT_VERBS_DEVICE.";
    const bool spare = has_tcp_path(group->exam, path->from, path->to);
    return phrase("Check its cables, switches and VLANs. In any firewall, %s.%s", open_ports(group),
                  spare ? phrase(" If the subnet is not meant for the job, set WEFT_IF_EXCLUDE=%s.",
                                 path->network)
                        : "");
}

static void diagnose_dead(const struct group *group)
{
    const char *const network = network_of(group->first);
    const char *const text = group->count == group->tried
                                 ? phrase("Nothing passes over %s.", network)
                                 : phrase("Over %s, %zu of %zu paths pass nothing, %s.", network,
                                          group->count, group->tried, between(group));
    blame_pairs(group, finding_add(group->exam->findings, KIND_DEAD_NETWORK,
                                   phrase("%s\n%s", text, example(group)), cure_for_dead(group)));
}

static bool is_dead_device(const struct examination *exam, const struct path *path)
{
    return path->type == PATH_RDMA && path->listed && is_dead(exam, path);
}

/* If no device passes anything, the fault is the fabric's, and one finding tells of all. */
static bool is_fabric_dead(const struct examination *exam)
{
    EACH_PATH (path, exam)
        if (path->type == PATH_RDMA && path->outcome > OUTCOME_FAILS)
            return false;
    return true;
}

static bool is_dead_subnet(const struct examination *exam, const struct path *path)
{
    return path->type != PATH_RDMA && is_dead(exam, path);
}

static void diagnose_dead_fabric(const struct group *group)
{
    json_t *const devices = json_array();
    EACH_PATH (path, group->exam)
        if (is_dead_device(group->exam, path) && *path->interface)
            names_add(devices, path->interface);
    const char *const text =
        phrase("Nothing passes over %s%s%s.\n%s", group->first->provider,
               json_array_size(devices) ? " on " : "", names_phrase(devices), example(group));
    blame_pairs(group,
                finding_add(group->exam->findings, KIND_DEAD_NETWORK, text, cure_for_dead(group)));
    json_decref(devices);
}

static void diagnose_nat(const struct group *group)
{
    const struct examination *const exam = group->exam;
    const struct path *const path = group->first;
    const struct path *const back = chosen_path(exam, path->to, path->from);
    const bool hidden = back && (back->outcome == OUTCOME_FAILS || same(back->provider, "relay"));
    json_t *const finding = finding_add(
        exam->findings, KIND_NAT,
        phrase("Connections from %s have their source rewritten: %s sees %s as %s, which is none "
               "of its "
               "addresses. %s",
               names_phrase(group->from), name_of(exam, path->to), name_of(exam, path->from),
               path->seen_from,
               hidden
                   ? "Nobody can connect to it, so two such hosts would have no way to each other."
                   : "Peers are known by their handshake, but the translator's table limits "
                     "the number of connections."),
        hidden
            ? "Forward a range of ports to it, and name them in WEFT_PORTS and WEFT_ADVERTISE. Or "
              "set WEFT_GATEWAY to a `weft gateway` that all hosts can reach."
            : "For a large job, exempt the traffic between the hosts from masquerading, or give "
              "containers their host's network.");
    blame(finding, group->from);
}

/* ---- MTUs ---- */

static json_int_t mtu_at(const struct examination *exam, size_t host, const struct path *path)
{
    const struct host *const at = &exam->hosts[host];
    if (host == path->to)
        return number_at(interface_with(at, path->address), "mtu");
    const json_t *interface;
    EACH (interface, json_object_get(at->survey, "interfaces"))
        if (same(text_at(interface, "name"), path->interface))
            return number_at(interface, "mtu");
    return 0;
}

static bool drops_large(const struct examination *exam, const struct path *path)
{
    (void)exam;
    return path->outcome == OUTCOME_SMALL_ONLY;
}

static void diagnose_black_hole(const struct group *group)
{
    const struct examination *const exam = group->exam;
    const struct path *const path = group->first;
    const json_int_t near = mtu_at(exam, path->from, path), far = mtu_at(exam, path->to, path);
    const char *const ends =
        near && far ? phrase(" The MTU is %lld on %s and %lld on %s, so something between them has "
                             "a smaller one.",
                             near, name_of(exam, path->from), far, name_of(exam, path->to))
                    : "";
    json_t *const finding = finding_add(
        exam->findings, KIND_MTU,
        phrase("Over %s, large packets are lost %s: the longest message to pass had %lld bytes.%s",
               network_of(path), between(group), path->passed, ends),
        phrase("Give the hosts and every switch, bridge and tunnel between them the same MTU, as "
               "with `ip link set %s mtu N`, and let ICMP through. `ping -M do -s SIZE` finds the "
               "limit.",
               path->type == PATH_TCP && *path->interface ? path->interface : "INTERFACE"));
    blame_pairs(group, finding);
}

/* Routers tell of their limits, so only a common subnet needs one MTU. */
static bool has_unequal_ends(const struct examination *exam, const struct path *path)
{
    if (path->type != PATH_TCP || path->outcome != OUTCOME_WORKS || same(path->network, ROUTED))
        return false;
    const json_int_t near = mtu_at(exam, path->from, path), far = mtu_at(exam, path->to, path);
    return far > 0 && near > far;
}

static void diagnose_unequal_ends(const struct group *group)
{
    const struct examination *const exam = group->exam;
    const struct path *const path = group->first;
    json_t *const finding = finding_add(
        exam->findings, KIND_MTU,
        phrase("On %s, the MTU of %s is larger than that of %s: %lld against %lld. TCP agrees on "
               "the smaller, but other large packets are lost.",
               network_of(path), names_phrase(group->from), names_phrase(group->to),
               mtu_at(exam, path->from, path), mtu_at(exam, path->to, path)),
        phrase("Give every host of the subnet the same, as with `ip link set %s mtu N`.",
               path->interface));
    blame_pairs(group, finding);
}

/* ---- The rest ---- */

static bool wastes_rdma(const struct examination *exam, const struct path *path)
{
    return path->type == PATH_CHOSEN && path->outcome == OUTCOME_WORKS &&
           (same(path->provider, "tcp") || same(path->provider, "relay")) &&
           has_rdma(exam->hosts[path->from].survey);
}

/* Why the connecting host, which has the hardware, and its peer do not use it. */
static void diagnose_waste(const struct group *group)
{
    const struct examination *const exam = group->exam;
    const struct host *const near = &exam->hosts[group->first->from];
    const struct host *const far = &exam->hosts[group->first->to];
    const char *const provider = has_hardware(near->survey, "ofi") ? "ofi" : "verbs";
    const struct host *const lacking =
        is_set(provider_of(near->survey, provider), "used") ? far : near;
    /* What failed comes first, and then why the other providers were no choice. */
    const char *const reasons = group->first->passed_over, *const stop = strstr(reasons, ".; ");
    const char *why = phrase("On %s: %.*s", near->name,
                             stop ? (int)(stop + 1 - reasons) : (int)strlen(reasons), reasons);
    const char *cure = "Mend that fabric.";
    if (!is_set(provider_of(lacking->survey, provider), "used")) {
        const bool barred = *setting_of(lacking->survey, "providers");
        why = phrase("On %s, %s %s.", lacking->name, provider,
                     barred                      ? "is not in the setting providers"
                     : has_rdma(lacking->survey) ? "is unusable"
                                                 : "has no device");
        cure = barred ? phrase("Add %s to WEFT_PROVIDERS, or unset that.", provider)
               : has_rdma(lacking->survey) ? "Mend the hardware, as its own finding says."
                                           : "If that host has a NIC, load its driver.";
    }
    json_t *const finding =
        finding_add(exam->findings, KIND_TCP_BESIDE_RDMA,
                    phrase("TCP carries the data %s, although there is RDMA hardware on %s.\n%s",
                           between(group), names_phrase(group->from), why),
                    phrase("%s With WEFT_PROVIDERS=shm,%s a job fails instead of running slowly.",
                           cure, provider));
    blame_pairs(group, finding);
}

static bool broke_under_load(const struct examination *exam, const struct path *path)
{
    return path->outcome == OUTCOME_WORKS && *path->error && !exam->hosts[path->to].lost;
}

static void diagnose_broken_links(const struct group *group)
{
    json_t *const finding =
        finding_add(group->exam->findings, KIND_UNTESTED,
                    phrase("Over %s, single messages pass, but the measurement broke down %s.\n%s",
                           network_of(group->first), between(group), example(group)),
                    "Look for lost packets with `ip -s link`, and for an overloaded host. If the "
                    "path is just very slow, raise --timeout.");
    blame_pairs(group, finding);
}

static void check_duplicates(const struct examination *exam)
{
    const json_t *interface;
    for (const struct host *host = exam->hosts; host < exam->hosts + exam->host_count; host++) {
        EACH (interface, json_object_get(host->survey, "interfaces")) {
            if (!is_set(interface, "duplicate"))
                continue;
            const char *const address = global_address(interface);
            /* One text for all its owners, whatever they call the interface. */
            const json_t *first = NULL;
            for (size_t i = 0; !global_address(first); i++)
                first = interface_with(&exam->hosts[i], address);
            finding_concerns(
                finding_add(
                    exam->findings, KIND_DUPLICATE_ADDRESS,
                    phrase("Each of them has %s (%s), so a connection to it may reach the wrong "
                           "host. The handshake shows that, and the other addresses are tried.",
                           address, text_at(first, "name")),
                    phrase("If it is private to each host, as Docker's bridge is, set "
                           "WEFT_IF_EXCLUDE=%s. Otherwise give each host its own address.",
                           address)),
                host->name);
        }
    }
}

void judge_paths(const struct examination *exam)
{
    examine(exam, ANY_ROW, cannot_talk, diagnose_silence);
    check_duplicates(exam);
    const bool fabric_dead = is_fabric_dead(exam);
    if (fabric_dead)
        examine(exam, ANY_ROW, is_dead_device, diagnose_dead_fabric);
    for (size_t row = 0; row < exam->row_count; row++) {
        examine(exam, row, fabric_dead ? is_dead_subnet : is_dead, diagnose_dead);
        examine(exam, row, is_undecided, diagnose_undecided);
        examine(exam, row, is_one_way, diagnose_one_way);
        examine(exam, row, drops_large, diagnose_black_hole);
        examine(exam, row, has_unequal_ends, diagnose_unequal_ends);
        examine(exam, row, broke_under_load, diagnose_broken_links);
    }
    examine(exam, ANY_ROW, is_translated, diagnose_nat);
    examine(exam, ANY_ROW, wastes_rdma, diagnose_waste);
}
