/* The kinds of findings, and keeping their list short. */
#include "findings.h"

#include <string.h>

/* An error is what would keep the job from running. */
static const struct {
    const char *name, *title;
    bool error;
} kinds[] = {
    [KIND_SETTINGS] = {"settings", "the settings cannot be met", true},
    [KIND_JOIN] = {"join", "the ranks cannot meet", true},
    [KIND_UNREACHABLE] = {"unreachable", "hosts cannot talk", true},
    [KIND_PORTS] = {"ports", "too few ports", true},
    [KIND_NO_SPARE_PORT] = {"ports", "too few ports"},
    [KIND_DESCRIPTORS] = {"descriptors", "too few descriptors"},
    [KIND_LOCKED_MEMORY] = {"locked_memory", "little locked memory"},
    [KIND_RDMA_UNUSABLE] = {"rdma_unusable", "unusable RDMA hardware"},
    [KIND_MISSING_PART] = {"missing_part", "a missing part of weft"},
    [KIND_MIXED_VERSIONS] = {"mixed_versions", "mixed versions"},
    [KIND_DUPLICATE_ADDRESS] = {"duplicate_address", "a duplicate address"},
    [KIND_DEAD_NETWORK] = {"dead_network", "a network that passes nothing"},
    [KIND_ONE_WAY] = {"one_way", "a one-way firewall"},
    [KIND_NAT] = {"nat", "NAT"},
    [KIND_MTU] = {"mtu", "an MTU mismatch"},
    [KIND_TCP_BESIDE_RDMA] = {"tcp_beside_rdma", "TCP beside RDMA hardware"},
    [KIND_SLOW_HOST] = {"slow_host", "a slow host"},
    [KIND_UNTESTED] = {"untested", "paths that were not tested"},
    [KIND_CERTIFICATION] = {"certification", "a provider fails a check", true},
};

json_t *finding_add(json_t *findings, enum kind kind, const char *text, const char *cure)
{
    json_t *finding;
    EACH (finding, findings)
        if (same(text_at(finding, "kind"), kinds[kind].name) &&
            same(text_at(finding, "text"), text) && same(text_at(finding, "cure"), cure))
            return finding;
    finding =
        json_pack("{s:s, s:s, s:[], s:s, s:s}", "kind", kinds[kind].name, "severity",
                  kinds[kind].error ? "error" : "warning", "hosts", "text", text, "cure", cure);
    json_array_insert_new(
        findings, kinds[kind].error ? count_errors(findings) : json_array_size(findings), finding);
    return finding;
}

/* The cure is the last of several lines, or else what follows the first sentence. */
json_t *finding_quote(json_t *findings, enum kind kind, const char *preface, const char *error)
{
    const char *const line = strrchr(error, '\n'), *const stop = strstr(error, ". ");
    const char *const cut = line ? line : stop ? stop + 1 : NULL;
    if (!cut)
        return finding_add(findings, kind, phrase("%s%s", preface, error),
                           "Mend that. `WEFT_LOG=debug weft doctor` tells more.");
    return finding_add(findings, kind, phrase("%s%.*s", preface, (int)(cut - error), error),
                       phrase("%s", cut + 1));
}

void finding_concerns(json_t *finding, const char *host)
{
    names_add(json_object_get(finding, "hosts"), host);
}

const char *finding_title(const json_t *finding)
{
    size_t kind = 0;
    while (!same(kinds[kind].name, text_at(finding, "kind")))
        kind++;
    return kinds[kind].title;
}

bool finding_is_error(const json_t *finding)
{
    return same(text_at(finding, "severity"), "error");
}

size_t count_errors(const json_t *findings)
{
    const json_t *finding;
    size_t count = 0;
    EACH (finding, findings)
        count += finding_is_error(finding);
    return count;
}

void names_add(json_t *names, const char *name)
{
    size_t place = 0;
    for (; place < json_array_size(names); place++) {
        const int order = strverscmp(json_string_value(json_array_get(names, place)), name);
        if (order == 0)
            return;
        if (order > 0)
            break;
    }
    json_array_insert_new(names, place, json_string(name));
}

const char *names_phrase(const json_t *names)
{
    enum { SHOWN = 4 };
    const size_t count = json_array_size(names), shown = count > SHOWN + 1 ? SHOWN : count;
    const char *text = "";
    for (size_t i = 0; i < shown; i++) {
        const char *const joint = i + 1 == count ? " and " : ", ";
        text = phrase("%s%s%s", text, i ? joint : "", json_string_value(json_array_get(names, i)));
    }
    return shown < count ? phrase("%s and %zu more", text, count - shown) : text;
}
