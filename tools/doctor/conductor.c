/* Rank 0's part: collecting the ranks' surveys, and having each host try and measure its paths. */
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "examination.h"
#include "findings.h"
#include "survey.h"
#include "worker.h"

/* How often a host that seems slow is measured again, and the pause that lets a burst of load pass.
 */
enum { SECOND_OPINIONS = 4, PAUSE_US = 200000 };

/* ---- The ranks' surveys ---- */

struct rank_entry {
    json_t *survey;
    const char *failure;
};

/* One finding for each host, however many of its ranks are missing. */
static void report_missing(const struct examination *exam, const struct control *control,
                           const struct rank_entry *entries)
{
    json_t *const told = json_object();
    const char *const own = exam->hosts[0].name;
    for (uint32_t rank = 1; rank < control->job.size; rank++) {
        weft_peer_report report = WEFT_PEER_REPORT_INIT;
        if (entries[rank].survey)
            continue;
        weft_peer_info(control->endpoint, rank, &report);
        const char *const name =
            *report.host ? phrase("%s", report.host) : phrase("rank %" PRIu32, rank);
        if (json_object_get(told, name))
            continue;
        json_object_set_new(told, name, json_true());
        if (is_set(exam->hosts[0].survey, "portless")) {
            finding_concerns(finding_add(exam->findings, KIND_UNTESTED,
                                         "Rank 0 found no free port, and could not connect to some "
                                         "ranks, which may have none either. They were left out.",
                                         "Widen WEFT_PORTS, and run the doctor again."),
                             name);
            continue;
        }
        json_t *const finding = finding_quote(
            exam->findings, KIND_UNREACHABLE,
            phrase("Rank %" PRIu32 " has not reported to rank 0, and was left out.\nOn %s: ", rank,
                   own),
            entries[rank].failure
                ? entries[rank].failure
                : "it is connected, but says nothing.\nCheck that every rank runs "
                  "`weft doctor`, and is not stopped; or raise --timeout.");
        finding_concerns(finding, own);
        finding_concerns(finding, name);
    }
    json_decref(told);
}

/* Returns how many more ranks have been heard or given up. */
static uint32_t hear_ranks(const struct control *control, struct rank_entry *entries)
{
    uint32_t settled = 0;
    weft_event event;
    weft_peer rank;
    while (weft_poll(control->endpoint, &event, 1, 0) > 0) {
        rank = event.peer;
        if (event.status < 0 && rank < control->job.size && !entries[rank].survey &&
            !entries[rank].failure) {
            entries[rank].failure = phrase("%s", weft_last_error());
            settled++;
        }
    }
    if (!control_sender(control, &rank))
        return settled;
    json_t *survey;
    const char *why = NULL;
    control_receive(control, rank, &survey, &why);
    if (rank >= control->job.size || entries[rank].survey) {
        json_decref(survey);
        return settled;
    }
    settled += !entries[rank].failure;
    entries[rank] = (struct rank_entry){survey, why};
    return settled;
}

static void add_host(struct examination *exam, uint32_t rank, json_t *survey)
{
    const char *name = phrase("%s", text_at(survey, "name"));
    for (size_t i = 0; i < exam->host_count; i++)
        if (same(exam->hosts[i].name, name))
            name = phrase("%s#%" PRIu32, name, rank);
    exam->hosts[exam->host_count++] = (struct host){.name = name, .rank = rank, .survey = survey};
}

/* A host's other ranks tell only of their troubles. Names may repeat, so the nearest host counts.
 */
static void add_troubles(const struct examination *exam, const json_t *note)
{
    for (size_t i = exam->host_count; i-- > 0;) {
        json_t *const survey = exam->hosts[i].survey;
        if (!same(text_at(survey, "name"), text_at(note, "host")))
            continue;
        if (is_set(note, "portless") && json_object_get(survey, "free_ports"))
            json_object_set_new(survey, "free_ports",
                                json_integer(number_at(survey, "free_ports") - 1));
        if (*text_at(note, "failure") && !*text_at(survey, "failure"))
            json_object_set(survey, "failure", json_object_get(note, "failure"));
        return;
    }
}

static void collect_surveys(struct examination *exam, const struct worker *worker)
{
    const struct control *const control = worker->control;
    const uint32_t size = control->job.size;
    struct rank_entry *const entries = allocate(size, sizeof *entries);
    entries[0].survey = json_deep_copy(worker->survey);
    for (uint32_t rank = 1; rank < size; rank++)
        control_call(control, rank, (weft_key)number_at(worker->survey, "pulse"));
    double last_heard = now();
    for (uint32_t settled = 1; settled < size && now() < last_heard + 3 * control->timeout;) {
        const uint32_t more = hear_ranks(control, entries);
        last_heard = more ? now() : last_heard;
        settled += more;
    }

    exam->hosts = allocate(size, sizeof *exam->hosts);
    for (uint32_t rank = 0; rank < size; rank++)
        if (json_object_get(entries[rank].survey, "name"))
            add_host(exam, rank, json_incref(entries[rank].survey));
        else
            add_troubles(exam, entries[rank].survey);
    report_missing(exam, control, entries);
    /* The other ranks of each host may go, which frees their ports and cores. */
    for (uint32_t rank = 0; rank < size; rank++) {
        if (!json_object_get(entries[rank].survey, "name")) {
            control_dismiss(control, rank);
            weft_peer_remove(control->endpoint, rank);
        }
        json_decref(entries[rank].survey);
    }
    free(entries);
}

/* ---- Orders ---- */

static void give_up(const struct examination *exam, struct host *host, const char *why)
{
    json_t *const finding =
        finding_quote(exam->findings, KIND_UNREACHABLE,
                      phrase("%s dropped out of the examination. ", host->name), why);
    finding_concerns(finding, exam->hosts[0].name);
    finding_concerns(finding, host->name);
    host->lost = true;
}

static weft_key pulse_of(const struct host *host)
{
    return (weft_key)number_at(host->survey, "pulse");
}

/* Silence on a path is not the path's fault if the process at its end has stopped. */
static void check_alive(const struct examination *exam, const struct control *control, size_t i)
{
    struct host *const host = &exam->hosts[i];
    const char *why;
    if (i > 0 && !host->lost && control_feel_pulse(control, host->rank, pulse_of(host), &why) < 0)
        give_up(exam, host, why);
}

void exchange(const struct examination *exam, struct worker *worker, json_t **orders)
{
    const struct control *const control = worker->control;
    const char *why;
    for (size_t i = 1; i < exam->host_count; i++) {
        struct host *const host = &exam->hosts[i];
        if (orders[i] && !host->lost && control_send(control, host->rank, orders[i], &why) < 0)
            give_up(exam, host, why);
    }
    for (size_t i = 0; i < exam->host_count; i++) {
        struct host *const host = &exam->hosts[i];
        json_t *reply = orders[i] && i == 0 ? worker_obey(worker, orders[i]) : NULL;
        if (orders[i] && i > 0 && !host->lost &&
            control_await_reply(control, host->rank, pulse_of(host), &reply, &why) < 0)
            give_up(exam, host, why);
        json_decref(orders[i]);
        orders[i] = reply;
    }
}

/* Most launchers give a job no key, so one is made. But a gateway admits only the user's. */
static const char *make_key(const struct examination *exam)
{
    uint8_t bytes[24];
    char text[2 * sizeof bytes + 1];
    for (size_t i = 0; i < exam->host_count; i++)
        if (*setting_of(exam->hosts[i].survey, "gateway"))
            return "";
    randombytes_buf(bytes, sizeof bytes);
    return phrase("%s", sodium_bin2hex(text, sizeof text, bytes, sizeof bytes));
}

static bool has_many_verbs_ports(const struct examination *exam)
{
    for (size_t i = 0; i < exam->host_count; i++) {
        size_t count = 0;
        const json_t *port;
        EACH (port, json_object_get(exam->hosts[i].survey, "devices"))
            count += is_set(port, "used") && same(text_at(port, "provider"), "verbs");
        if (count > PAIRINGS)
            return true;
    }
    return false;
}

static void open_targets(const struct examination *exam, struct worker *worker, json_t **orders)
{
    const char *const key = make_key(exam);
    const bool probes_offer = has_many_verbs_ports(exam);
    for (size_t i = 0; i < exam->host_count; i++)
        orders[i] = is_set(exam->hosts[i].survey, "unfit")
                        ? NULL
                        : json_pack("{s:s, s:b}", "listen", key, "probes_offer", probes_offer);
    exchange(exam, worker, orders);
    for (size_t i = 0; i < exam->host_count; i++) {
        const char *const error = text_at(orders[i], "error");
        exam->hosts[i].target = orders[i];
        if (*error && json_object_get(exam->hosts[i].survey, "free_ports") &&
            number_at(exam->hosts[i].survey, "free_ports") < 2)
            finding_concerns(finding_add(exam->findings, KIND_UNTESTED,
                                         "The doctor needs two ports of WEFT_PORTS on a host, "
                                         "besides that of any rendezvous. It found fewer, so no "
                                         "path to there was tried.",
                                         "Widen the range for the doctor, also in any firewall."),
                             exam->hosts[i].name);
        else if (*error)
            finding_concerns(
                finding_quote(exam->findings, KIND_UNTESTED,
                              "The doctor could not open the second endpoint that it needs on a "
                              "host, so no path to there was tried: ",
                              phrase("%s", error)),
                exam->hosts[i].name);
    }
}

static void try_paths(struct examination *exam, struct worker *worker, json_t **orders)
{
    paths_plan(exam);
    for (size_t i = 0; i < exam->host_count; i++)
        orders[i] = json_pack("{s:[]}", "try");
    EACH_PATH (path, exam)
        json_array_append_new(json_object_get(orders[path->from], "try"), path_order(exam, path));
    exchange(exam, worker, orders);
    /* On RoCE, connecting to a dead port blocks a target for a second, which would fail TCP's too.
     */
    for (size_t i = 0; i < exam->host_count; i++) {
        json_decref(orders[i]);
        orders[i] = json_pack("{s:b}", "try_rdma", true);
    }
    exchange(exam, worker, orders);
    for (size_t i = 0; i < exam->host_count; i++)
        check_alive(exam, worker->control, i);
    EACH_PATH (path, exam)
        if (!exam->hosts[path->to].lost)
            path_record(path, json_array_get(orders[path->from], path->index));
    for (size_t i = 0; i < exam->host_count; i++)
        json_decref(orders[i]);
    paths_arrange(exam);
}

static void record_figures(struct path *path, const json_t *reply)
{
    const double latency = json_number_value(json_object_get(reply, "latency"));
    const double bandwidth = json_number_value(json_object_get(reply, "bandwidth"));
    if (latency > 0 && (path->latency == 0 || latency < path->latency))
        path->latency = latency;
    if (bandwidth > path->bandwidth)
        path->bandwidth = bandwidth;
    if (*text_at(reply, "error"))
        path->error = phrase("%s", text_at(reply, "error"));
}

/* Measures as many due paths as it can with no host in two of them. Says whether there was any. */
static bool measure_round(const struct examination *exam, struct worker *worker, json_t **orders)
{
    struct path *taken[PROBED_HOSTS_MAX] = {0};
    bool any = false;
    for (size_t i = 0; i < exam->host_count; i++)
        orders[i] = NULL;
    EACH_PATH (path, exam) {
        if (!path->due || taken[path->from] || taken[path->to] || exam->hosts[path->to].lost)
            continue;
        taken[path->from] = taken[path->to] = path;
        orders[path->from] = json_pack("{s:I}", "measure", (json_int_t)path->index);
        path->due = false;
        any = true;
    }
    exchange(exam, worker, orders);
    for (size_t i = 0; i < exam->host_count; i++) {
        if (orders[i] && taken[i])
            record_figures(taken[i], orders[i]);
        if (taken[i] && *text_at(orders[i], "error"))
            check_alive(exam, worker->control, taken[i]->to);
        json_decref(orders[i]);
    }
    return any;
}

static void measure_paths(const struct examination *exam, struct worker *worker, json_t **orders)
{
    for (int opinions = 0;; opinions++) {
        while (measure_round(exam, worker, orders))
            continue;
        if (opinions == SECOND_OPINIONS || !suspect_slow_hosts(exam))
            return;
        usleep(PAUSE_US);
    }
}

void conduct(struct examination *exam, struct worker *worker)
{
    collect_surveys(exam, worker);
    if (exam->host_count > PROBED_HOSTS_MAX)
        finding_add(
            exam->findings, KIND_UNTESTED,
            phrase("The job has %zu hosts, and the doctor tries the paths between at most %d.",
                   exam->host_count, PROBED_HOSTS_MAX),
            "Run it on a part of the hosts at a time.");
    if (exam->host_count < (exam->certificates ? 1 : 2) || exam->host_count > PROBED_HOSTS_MAX)
        return;
    json_t *orders[PROBED_HOSTS_MAX] = {0};
    open_targets(exam, worker, orders);
    try_paths(exam, worker, orders);
    measure_paths(exam, worker, orders);
    if (exam->certificates)
        certify(exam, worker);
}
