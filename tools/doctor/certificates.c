/* Rank 0's part of --certify: who checks each provider against whom, and that part of the report.
 */
#include <stdio.h>

#include "examination.h"
#include "findings.h"
#include "survey.h"
#include "worker.h"

/* ---- Running the checks ---- */

static bool can_take_part(const struct host *host, const char *provider)
{
    return !host->lost && *text_at(host->target, "address") &&
           is_set(provider_of(host->survey, provider), "used");
}

/* The hosts that have the provider form a ring, so each checks one mirror and has its own checked
 * once. Shared memory stays within the host. */
static const struct host *partner_of(const struct examination *exam, size_t from,
                                     const char *provider)
{
    size_t to = from;
    do
        to = (to + !same(provider, "shm")) % exam->host_count;
    while (!can_take_part(&exam->hosts[to], provider));
    return &exam->hosts[to];
}

static void record(const struct examination *exam, json_t *certificate, const char *check,
                   json_t *reply)
{
    const char *const error = reply ? text_at(reply, "error") : "the host has dropped out.";
    json_object_update(certificate, reply);
    if (!*error) {
        json_array_append_new(json_object_get(certificate, "passed"), json_string(check));
        return;
    }
    const char *const from = text_at(certificate, "from"), *const to = text_at(certificate, "to");
    json_object_set_new(certificate, "failed", json_string(check));
    json_t *const finding = finding_add(
        exam->findings, KIND_CERTIFICATION,
        phrase("%s fails the check \"%s\" from %s to %s: %s", text_at(certificate, "provider"),
               check, from, to, error),
        "Mend what the other findings name. If it still fails, attach this report to a bug, and "
        "meanwhile leave the provider out of WEFT_PROVIDERS.");
    finding_concerns(finding, from);
    finding_concerns(finding, to);
}

static void certify_provider(const struct examination *exam, struct worker *worker,
                             const char *provider)
{
    json_t *orders[PROBED_HOSTS_MAX] = {0}, *running[PROBED_HOSTS_MAX] = {0};
    for (size_t i = 0; i < exam->host_count; i++) {
        if (!can_take_part(&exam->hosts[i], provider))
            continue;
        const struct host *const partner = partner_of(exam, i, provider);
        orders[i] = json_pack("{s:s, s:s}", "certify", provider, "address",
                              text_at(partner->target, "address"));
        running[i] = json_pack("{s:s, s:s, s:s, s:[], s:n}", "provider", provider, "from",
                               exam->hosts[i].name, "to", partner->name, "passed", "failed");
        json_array_append_new(exam->certificates, running[i]);
    }
    exchange(exam, worker, orders);
    for (size_t check = 0; check_name(check); check++) {
        for (size_t i = 0; i < exam->host_count; i++) {
            json_decref(orders[i]);
            running[i] = *text_at(running[i], "failed") ? NULL : running[i];
            orders[i] = running[i] ? json_pack("{s:s}", "check", check_name(check)) : NULL;
        }
        exchange(exam, worker, orders);
        for (size_t i = 0; i < exam->host_count; i++)
            if (running[i])
                record(exam, running[i], check_name(check), orders[i]);
    }
    for (size_t i = 0; i < exam->host_count; i++)
        json_decref(orders[i]);
}

void certify(const struct examination *exam, struct worker *worker)
{
    json_t *const providers = json_array(), *provider;
    for (size_t i = 0; i < exam->host_count; i++)
        EACH (provider, json_object_get(exam->hosts[i].survey, "providers"))
            names_add(providers, text_at(provider, "name"));
    EACH (provider, providers)
        certify_provider(exam, worker, json_string_value(provider));
    json_decref(providers);
    if (json_array_size(exam->certificates) == 0)
        finding_add(exam->findings, KIND_CERTIFICATION, "No provider could be checked.",
                    "Mend what the other findings name.");
}

/* ---- The report ---- */

/* weft hides `key` itself, but cannot tell which settings of a module are secret. */
json_t *host_facts(const struct host *host)
{
    json_t *const settings = json_object(), *setting;
    const char *name;
    json_object_foreach (json_object_get(host->survey, "settings"), name, setting)
        if (same(text_at(setting, "source"), "environment") && !starts_with(name, "module_"))
            json_object_set(settings, name, json_object_get(setting, "value"));
    return json_pack("{s:s, s:s, s:O?, s:O?, s:O?, s:o}", "system", text_at(host->survey, "system"),
                     "launcher", text_at(host->survey, "launcher"), "locked_memory",
                     json_object_get(host->survey, "locked_memory"), "providers",
                     json_object_get(host->survey, "providers"), "devices",
                     json_object_get(host->survey, "devices"), "settings", settings);
}

static void print_uses(const json_t *items)
{
    const json_t *item;
    EACH (item, items) {
        const json_int_t port = number_at(item, "port");
        print_paragraph(phrase("%s%s: %s", text_at(item, "name"),
                               port ? phrase(" port %lld", port) : "",
                               is_set(item, "used") ? "in use" : text_at(item, "why_not")));
    }
}

static void print_host(const struct host *host)
{
    json_t *const facts = host_facts(host), *value;
    const json_t *const locked = json_object_get(host->survey, "locked_memory");
    const char *name, *settings = "settings:";
    printf("\n%s: %s\n", host->name,
           phrase("weft %s, %s", text_at(host->survey, "weft_version"), text_at(facts, "system")));
    print_paragraph(
        phrase("locked memory: %s",
               locked ? phrase("%lld KiB", json_integer_value(locked) >> 10) : "unlimited"));
    print_uses(json_object_get(facts, "providers"));
    print_uses(json_object_get(facts, "devices"));
    json_object_foreach (json_object_get(facts, "settings"), name, value)
        settings = phrase("%s %s=%s", settings, name, json_string_value(value));
    print_paragraph(settings);
    json_decref(facts);
}

static const char *size_phrase(json_int_t bytes)
{
    return bytes >= 1 << 20   ? phrase("%lld MiB", bytes >> 20)
           : bytes >= 1 << 10 ? phrase("%lld KiB", bytes >> 10)
                              : phrase("%lld B", bytes);
}

static void add_rows(const json_t *certificate, json_t *results, json_t *sweeps)
{
    const char *const provider = text_at(certificate, "provider"),
                      *const from = text_at(certificate, "from"),
                      *const to = text_at(certificate, "to"),
                      *const failed = text_at(certificate, "failed");
    const json_int_t carried =
        number_at(certificate, "bytes_sent") + number_at(certificate, "bytes_received");
    const json_t *row;
    json_array_append_new(results,
                          json_pack("[ssssss]", provider, from, to,
                                    *failed ? phrase("FAILS %s", failed) : "all pass",
                                    carried ? phrase("%s", text_at(certificate, "route")) : "-",
                                    carried ? size_phrase(carried) : "-"));
    EACH (row, json_object_get(certificate, "sweep"))
        json_array_append_new(
            sweeps,
            json_pack("[ssssss]", provider, from, to, size_phrase(number_at(row, "bytes")),
                      latency_phrase(json_number_value(json_object_get(row, "latency_us")) / 1e6),
                      bandwidth_phrase(json_number_value(json_object_get(row, "bytes_per_s")))));
}

void print_certificates(const struct examination *exam)
{
    json_t *const results =
        json_pack("[[ssssss]]", "PROVIDER", "FROM", "TO", "CHECKS", "ROUTE", "CARRIED");
    json_t *const sweeps =
        json_pack("[[ssssss]]", "PROVIDER", "FROM", "TO", "SIZE", "LATENCY", "BANDWIDTH");
    const json_t *certificate;
    EACH (certificate, exam->certificates)
        add_rows(certificate, results, sweeps);
    print_rows(results, 5);
    print_rows(sweeps, 3);
    for (size_t i = 0; i < exam->host_count; i++)
        print_host(&exam->hosts[i]);
}
