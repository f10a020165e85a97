/* `weft doctor`: its options, joining the job, and who reports and with what status. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "../command.h"
#include "examination.h"
#include "findings.h"
#include "survey.h"
#include "worker.h"

static const char command[] = "weft doctor";
static const char help[] =
    "Usage: weft doctor [--certify] [--hosts N] [--ranks-per-host N] [--timeout SECONDS] [--json]\n"
    "\n"
    "Tells what would go wrong in a job, and the cure. Alone, it checks this host's installed\n"
    "parts, ports, descriptors, locked memory and RDMA devices. Started as the ranks of a job,\n"
    "under any launcher, it checks each host, and tries and measures every path between them.\n"
    "Give it the job's WEFT_* settings. The status is 1 if the job could not run.\n"
    "\n"
    "Options:\n"
    "  --certify            also check every operation and size on each provider, byte for\n"
    "                       byte, and describe the hosts: a report to attach to a bug\n"
    "  --hosts N            check the limits for a job of N hosts (default: as started).\n"
    "                       This is a count; to try the hosts a and b, see the examples\n"
    "  --ranks-per-host N   and for N ranks on each (default: as started)\n"
    "  --timeout SECONDS    how long a path may be silent (default: 3)\n"
    "  --json               print one JSON object instead of text\n"
    "  -h, --help           show this help\n"
    "\n"
    "Examples:\n"
    "  weft doctor --hosts 3 --ranks-per-host 126\n"
    "  weft run --hosts a,b,c weft doctor\n"
    "  srun --mpi=pmix -N 2 weft doctor --certify >report.txt\n"
    "  mpirun --map-by ppr:1:node weft doctor --ranks-per-host 8\n";

enum { SHAPE_MAX = 1 << 20 };

struct visit {
    struct examination exam;
    struct control control;
    bool json, certify;
};

static int report(const struct visit *visit)
{
    visit->json ? print_report_as_json(&visit->exam) : print_report(&visit->exam);
    fflush(stdout);
    return count_errors(visit->exam.findings) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool may_be_rank_0(const json_t *survey)
{
    return strtoul(setting_of(survey, "rank"), NULL, 10) == 0;
}

/* Without a job there is no rank 0 to report to, so whoever may be that rank reports. */
static int fail_early(const struct visit *visit, const json_t *survey, enum kind kind)
{
    const bool unfit = is_set(survey, "unfit");
    const char *const error = phrase("%s", unfit ? text_at(survey, "failure") : weft_last_error());
    kind = unfit ? KIND_SETTINGS : kind;
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    if (may_be_rank_0(survey)) {
        json_t *const finding = finding_quote(visit->exam.findings, kind, "", error);
        if (kind != KIND_JOIN)
            finding_concerns(finding, phrase("%s", name));
        return report(visit);
    }
    fprintf(stderr, "%s: on %s: %s\n", command, phrase("%s", name), error);
    /* A launcher ends the job at the first failure, and rank 0 is about to fail with its report. */
    sleep(2);
    return EXIT_FAILURE;
}

/* Where a launcher starts the ranks together, one that stays away from the rendezvous is cut off.
 * `weft run` starts none until it has logged in to all hosts; Slurm's nodes start each by itself.
 */
static const char *join_settings(const json_t *survey, double timeout)
{
    const char *const launcher = text_at(survey, "launcher");
    const char *const nodes = same(launcher, "slurm") ? getenv("SLURM_STEP_NUM_NODES") : NULL;
    const bool by_weft_run = same(launcher, "weft") && getenv("WEFTRUN_EXIT_NOTICE");
    const double size = strtod(setting_of(survey, "size"), NULL);
    if (getenv("WEFT_JOIN_TIMEOUT") || !(by_weft_run || nodes))
        return "";
    const double spread = size / 100 + (nodes ? strtod(nodes, NULL) / 2 : 0);
    return phrase("join_timeout=%.1f", 3 * timeout + MIN(spread, 120));
}

static int open_control(struct control *control, const json_t *survey, const char *more)
{
    const double patience = 2 * control->timeout;
    return weft_open(phrase("%s providers=tcp%s linger=off connect_timeout=%f peer_timeout=%f "
                            "close_timeout=%f "
                            "encryption=on %s %s",
                            common_settings(), *setting_of(survey, "gateway") ? ",relay" : "",
                            patience, MAX(patience, 1), control->timeout / 2,
                            join_settings(survey, control->timeout), more),
                     &control->endpoint);
}

/* A rank that cannot listen as the user has asked does not listen at all, and still joins to say
 * why. But with a bad setting, rank 0 might open the rendezvous on a forbidden interface. */
static int open_as_allowed(struct control *control, json_t *survey, bool alone)
{
    const int status =
        is_set(survey, "must_not_listen") ? WEFT_ERR_SETTING : open_control(control, survey, "");
    const bool is_full = status == WEFT_ERR_PORTS && *setting_of(survey, "ports");
    if (alone || !(is_full || (status == WEFT_ERR_SETTING && !may_be_rank_0(survey))))
        return status;
    const char *const why =
        phrase("%s", is_set(survey, "unfit") ? text_at(survey, "failure") : weft_last_error());
    json_object_set_new(survey, "portless", json_true());
    json_object_set_new(survey, "why_portless", json_string(why));
    if (!is_full) {
        json_object_set_new(survey, "unfit", json_true());
        json_object_set_new(survey, "failure", json_string(why));
    }
    return open_control(control, survey, "listen=off advertise=");
}

static int take_part(struct visit *visit, json_t *survey)
{
    struct control *const control = &visit->control;
    struct worker worker = {.control = control, .survey = survey};
    const bool alone = same(text_at(survey, "launcher"), "none");
    if (alone && is_set(survey, "unfit"))
        return fail_early(visit, survey, KIND_SETTINGS);
    int status = open_as_allowed(control, survey, alone);
    if (status < 0)
        return fail_early(visit, survey, status == WEFT_ERR_PORTS ? KIND_PORTS : KIND_SETTINGS);
    if (weft_join(control->endpoint, &control->job) < 0)
        return fail_early(visit, survey, KIND_JOIN);
    json_object_set_new(survey, "ranks", json_integer(control->job.local_size));
    json_object_set_new(survey, "pulse", json_integer((json_int_t)control_offer_pulse(control)));
    if (control->job.local_rank == 0)
        survey_ports(survey, control->job.local_size - is_set(survey, "portless"));

    if (control->job.rank == 0) {
        conduct(&visit->exam, &worker);
        judge_hosts(&visit->exam);
        judge_paths(&visit->exam);
        judge_speed(&visit->exam);
        status = report(visit);
        /* The goodbye sends the others home, and meanwhile their targets still answer. */
        for (size_t i = 1; i < visit->exam.host_count; i++)
            control_dismiss(control, visit->exam.hosts[i].rank);
        weft_close(control->endpoint);
        control->endpoint = NULL;
    } else {
        /* Even one that is cut off succeeds, or its launcher would end rank 0 before the report. */
        const char *why = NULL;
        status = worker_attend(&worker, &why) ? EXIT_SUCCESS : EXIT_FAILURE;
        /* One rank speaks for each host, which on rank 0's is usually rank 1. */
        if (why &&
            (status != EXIT_SUCCESS || control->job.local_rank == 0 || control->job.rank == 1))
            fprintf(stderr, "%s: on %s: %s\n", command, phrase("%s", text_at(survey, "name")), why);
    }
    worker_close(&worker);
    return status;
}

static int examine(struct visit *visit)
{
    struct examination *const exam = &visit->exam;
    support_begin();
    exam->findings = json_array();
    exam->certificates = visit->certify ? json_array() : NULL;
    json_t *const survey = survey_host();
    const int status = survey ? take_part(visit, survey) : fail_early(visit, NULL, KIND_SETTINGS);
    weft_close(visit->control.endpoint);
    for (size_t i = 0; i < exam->host_count; i++) {
        json_decref(exam->hosts[i].survey);
        json_decref(exam->hosts[i].target);
    }
    free(exam->hosts);
    free(exam->paths);
    free(exam->pairs);
    json_decref(exam->findings);
    json_decref(exam->certificates);
    json_decref(survey);
    support_end();
    return status;
}

/* `weft run` has an option of the same name, which takes the hosts themselves. */
static uint64_t parse_hosts(const char *text)
{
    if (text[strspn(text, "0123456789 \t+-")] != '\0')
        usage_error(command,
                    "--hosts needs a number, not \"%s\": it checks this host's limits for a job "
                    "of that size.\nTo try the hosts themselves, start the doctor on them:\n"
                    "    weft run %s weft doctor",
                    shown_name(text).text,
                    access(text, F_OK) == 0 ? "--hostfile FILE" : "--hosts HOST,HOST...");
    return parse_count(command, "--hosts", text, SHAPE_MAX);
}

int command_doctor(int argc, char **argv)
{
    static const struct option options[] = {{"hosts", required_argument, NULL, 'H'},
                                            {"ranks-per-host", required_argument, NULL, 'r'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"certify", no_argument, NULL, 'c'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};

    struct visit visit = {.control = {.job = WEFT_JOB_INIT, .timeout = 3}};
    for (int option; (option = next_option(command, argc, argv, "+:h", options)) != -1;) {
        if (option == 'H') {
            visit.exam.shape_hosts = parse_hosts(optarg);
        } else if (option == 'r') {
            visit.exam.shape_ranks = parse_count(command, "--ranks-per-host", optarg, SHAPE_MAX);
        } else if (option == 't') {
            visit.control.timeout = parse_seconds(command, "--timeout", optarg, 0.1, 600);
        } else if (option == 'c') {
            visit.certify = true;
        } else if (option == 'j') {
            visit.json = true;
        } else {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
    }
    if (optind < argc)
        refuse_argument(command, argv[optind]);
    return examine(&visit);
}
