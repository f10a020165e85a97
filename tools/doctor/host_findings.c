/* What the hosts' surveys show, with no packet sent. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "examination.h"
#include "findings.h"
#include "survey.h"

static void find(const struct examination *exam, const struct host *host, enum kind kind,
                 const char *text, const char *cure)
{
    finding_concerns(finding_add(exam->findings, kind, text, cure), host->name);
}

static json_int_t ranks_on(const struct examination *exam, const struct host *host)
{
    return exam->shape_ranks ? (json_int_t)exam->shape_ranks : number_at(host->survey, "ranks");
}

/* The ranks on all other hosts. A job of more hosts than this one has more like it. */
static json_int_t ranks_elsewhere(const struct examination *exam, const struct host *host)
{
    json_int_t count = 0;
    if (exam->shape_hosts)
        return (json_int_t)(exam->shape_hosts - 1) * ranks_on(exam, host);
    for (const struct host *other = exam->hosts; other < exam->hosts + exam->host_count; other++)
        count += other == host ? 0 : ranks_on(exam, other);
    return count;
}

static void check_ports(const struct examination *exam, const struct host *host)
{
    const json_int_t ranks = ranks_on(exam, host);
    /* A rank that has not reported is counted as if it held a port. */
    const json_int_t counted = number_at(host->survey, "free_ports");
    const json_int_t spare = json_object_get(host->survey, "range_ports")
                                 ? MIN(counted, number_at(host->survey, "range_ports"))
                                 : counted;
    const json_int_t ephemeral = number_at(host->survey, "ephemeral_ports");
    const bool ranged = json_object_get(host->survey, "free_ports");
    if (ranged && spare < ranks)
        find(
            exam, host, KIND_PORTS,
            phrase(
                "A host has %lld rank%s, and each listens on a port, but ports=%s has %lld free%s.",
                ranks, ranks == 1 ? "" : "s", setting_of(host->survey, "ports"), spare,
                is_set(host->survey, "rendezvous_port") ? " besides that of the rendezvous" : ""),
            phrase("Widen WEFT_PORTS by at least %lld, also in any firewall; or end what holds "
                   "them, which `ss -ltnp` shows.",
                   ranks - spare));
    if (ranged && spare == ranks && ranks_elsewhere(exam, host) > 0 &&
        same(text_at(host->survey, "launcher"), "none"))
        find(exam, host, KIND_NO_SPARE_PORT,
             phrase(
                 "The ranks of a host fill ports=%s. That does under PMIx and PMI, but `weft run`, "
                 "plain `srun` and torchrun take one more for the rendezvous.",
                 setting_of(host->survey, "ports")),
             "Widen WEFT_PORTS by 1, also in any firewall.");
    /* A source port serves many destinations, so only connections to the same rank compete. */
    const json_int_t needed = (ranged ? 0 : ranks) + (ranks_elsewhere(exam, host) ? ranks : 0);
    if (ephemeral > 0 && ephemeral < needed)
        find(exam, host, KIND_PORTS,
             phrase("The %lld ranks of a host need %lld ephemeral ports, but there are %lld.",
                    ranks, needed, ephemeral),
             "Widen their range, as with `sysctl -w net.ipv4.ip_local_port_range='32768 60999'`.");
}

static void check_descriptors(const struct examination *exam, const struct host *host)
{
    /* An RDMA link keeps its TCP link beside it. */
    const json_int_t links =
        ranks_on(exam, host) - 1 + ranks_elsewhere(exam, host) * (uses_rdma(host->survey) ? 2 : 1);
    const json_int_t limit = number_at(host->survey, "link_limit");
    const json_int_t files = number_at(host->survey, "descriptors");
    const json_int_t hard = number_at(host->survey, "descriptors_hard");
    if (limit >= links)
        return;
    const bool by_setting = strtoll(setting_of(host->survey, "max_links"), NULL, 10) == limit;
    /* Links get five eighths of what the program leaves. */
    json_int_t enough = 1024;
    while (enough < 2 * links + 128 || enough <= files)
        enough *= 2;
    const char *const text = phrase(
        "A rank that talks to all others has %lld links, but %s allows %lld. The job will run, but "
        "more slowly, as links are closed and reopened in turn.",
        links, by_setting ? "max_links" : phrase("a limit of %lld descriptors", files), limit);
    const char *const cure =
        by_setting ? "Unset WEFT_MAX_LINKS."
        : hard >= enough
            ? phrase("Run `ulimit -n %lld` before the ranks start.", enough)
            : phrase("Raise the hard limit from %lld to %lld: nofile in /etc/security/limits.conf, "
                     "LimitNOFILE for a service such as slurmd, or Docker's --ulimit nofile=%lld.",
                     hard, enough, enough);
    find(exam, host, KIND_DESCRIPTORS, text, cure);
}

static void check_locked_memory(const struct examination *exam, const struct host *host)
{
    /* Weft's own buffers take up to 15 MiB, and libfabric's were seen to take 33 MiB. */
    enum { ENOUGH = 128 << 20 };
    const json_t *const limit = json_object_get(host->survey, "locked_memory");
    if (!limit || json_integer_value(limit) >= ENOUGH || !has_rdma(host->survey))
        return;
    find(exam, host, KIND_LOCKED_MEMORY,
         phrase(
             "A rank may lock %lld KiB. RDMA locks up to 15 MiB of weft's buffers, libfabric's "
             "own, and each large message under way. What does not fit is copied, or goes by TCP.",
             json_integer_value(limit) >> 10),
         "Run `ulimit -l unlimited` before the ranks start. That may take memlock in "
         "/etc/security/limits.conf, LimitMEMLOCK=infinity for a service such as slurmd or "
         "containerd, or Docker's --ulimit memlock=-1.");
}

static void check_rdma(const struct examination *exam, const struct host *host, const char *name)
{
    const json_t *const provider = provider_of(host->survey, name), *device;
    const char *const why_not = text_at(provider, "why_not");
    if (has_hardware(host->survey, name) && lacks_part(host->survey, name))
        return; /* check_parts() has said so */
    if (!is_set(provider, "used")) {
        /* With a list of providers, one that fails is an error and the rest are not wanted. */
        const bool wanted =
            has_hardware(host->survey, name) ||
            *setting_of(host->survey, same(name, "ofi") ? "ofi_provider" : "verbs_device");
        if (wanted && !*setting_of(host->survey, "providers"))
            finding_concerns(finding_quote(exam->findings, KIND_RDMA_UNUSABLE,
                                           phrase("The provider %s is not used: ", name),
                                           phrase("%s", why_not)),
                             host->name);
        return;
    }
    if (*setting_of(host->survey, phrase("%s_device", name)) ||
        *setting_of(host->survey, "verbs_port"))
        return;
    EACH (device, json_object_get(host->survey, "devices"))
        if (same(text_at(device, "provider"), name) && !is_set(device, "used"))
            find(exam, host, KIND_RDMA_UNUSABLE,
                 phrase("%s port %lld is not used: %s.", text_at(device, "name"),
                        number_at(device, "port"), text_at(device, "why_not")),
                 phrase("Check its cable, its switch port and, on InfiniBand, the subnet manager; "
                        "`rdma link` shows its state. If it is spare, name the others in "
                        "WEFT_%s_DEVICE.",
                        same(name, "ofi") ? "OFI" : "VERBS"));
}

static void check_versions(const struct examination *exam)
{
    json_t *const versions = json_object(), *names;
    const char *version, *text = "";
    for (const struct host *host = exam->hosts; host < exam->hosts + exam->host_count; host++) {
        version = text_at(host->survey, "weft_version");
        if (!json_object_get(versions, version))
            json_object_set_new(versions, version, json_array());
        names_add(json_object_get(versions, version), host->name);
    }
    json_object_foreach (versions, version, names)
        text = phrase("%s%s %s on %s", text, *text ? ";" : "There is weft", version,
                      names_phrase(names));
    for (size_t i = 0; i < exam->host_count && json_object_size(versions) > 1; i++)
        find(exam, &exam->hosts[i], KIND_MIXED_VERSIONS,
             phrase("%s. They understand each other, but may differ in speed and in their faults.",
                    text),
             "Install the same version everywhere. If it is, check PATH and LD_LIBRARY_PATH as the "
             "launcher sets them, and the tag of the image.");
    json_decref(versions);
}

void judge_hosts(const struct examination *exam)
{
    for (const struct host *host = exam->hosts; host < exam->hosts + exam->host_count; host++) {
        const char *const failure = text_at(host->survey, "failure");
        if (*failure)
            finding_concerns(
                finding_quote(exam->findings, KIND_SETTINGS, "", phrase("%s", failure)),
                host->name);
        check_parts(exam, host);
        check_ports(exam, host);
        check_descriptors(exam, host);
        check_locked_memory(exam, host);
        for (size_t i = 0; i < RDMA_PROVIDERS; i++)
            check_rdma(exam, host, rdma_providers[i]);
    }
    check_versions(exam);
}
