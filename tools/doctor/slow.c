/* Finding a slow host. One bad figure proves nothing on a busy machine, so a host is slow only if
 * the best of all its figures, taken several times, is far worse than the median of the others. */
#include <stdlib.h>

#include "examination.h"
#include "findings.h"

#define FACTOR 4
/* Less than this is only a few more switches, or a sleeping core. */
#define LATENCY_MARGIN 250e-6

static int ascending(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static bool is_measured(const struct path *path, size_t row)
{
    return path->listed && path->row == row && path->bandwidth > 0;
}

/* Of two middle figures, the worse. */
struct figures row_figures(const struct examination *exam, size_t row, size_t without)
{
    double *const latencies = allocate(exam->path_count, sizeof *latencies);
    double *const bandwidths = allocate(exam->path_count, sizeof *bandwidths);
    size_t count = 0;
    EACH_PATH (path, exam) {
        if (is_measured(path, row) && path->from != without && path->to != without) {
            latencies[count] = path->latency;
            bandwidths[count++] = path->bandwidth;
        }
    }
    qsort(latencies, count, sizeof *latencies, ascending);
    qsort(bandwidths, count, sizeof *bandwidths, ascending);
    const struct figures figures = {latencies[count / 2], bandwidths[count ? (count - 1) / 2 : 0],
                                    bandwidths[0], count};
    free(latencies);
    free(bandwidths);
    return figures;
}

/* Says how the host is slow on this row's network, or NULL. */
static const char *slowness(const struct examination *exam, size_t row, size_t host)
{
    double sends = 0, receives = 0, latency = 0;
    EACH_PATH (path, exam) {
        if (!is_measured(path, row) || (path->from != host && path->to != host))
            continue;
        double *const best = path->from == host ? &sends : &receives;
        *best = path->bandwidth > *best ? path->bandwidth : *best;
        latency = latency == 0 || path->latency < latency ? path->latency : latency;
    }
    const struct figures others = latency > 0 ? row_figures(exam, row, host) : (struct figures){0};
    /* A single path may just have been lucky. */
    if (others.count < 2)
        return NULL;
    if (latency > FACTOR * others.latency && latency > others.latency + LATENCY_MARGIN)
        return phrase("its latency is %s at best, against %s between the others",
                      latency_phrase(latency), latency_phrase(others.latency));
    const bool slow_out = sends > 0 && sends * FACTOR < others.bandwidth;
    const bool slow_in = receives > 0 && receives * FACTOR < others.bandwidth;
    if (!slow_out && !slow_in)
        return NULL;
    return phrase("it %s %s at best, against %s between the others",
                  !slow_in    ? "sends"
                  : !slow_out ? "receives"
                              : "sends and receives",
                  bandwidth_phrase(slow_out && (!slow_in || sends > receives) ? sends : receives),
                  bandwidth_phrase(others.bandwidth));
}

bool suspect_slow_hosts(const struct examination *exam)
{
    bool any = false;
    for (size_t row = 0; row < exam->row_count; row++) {
        for (size_t host = 0; host < exam->host_count; host++) {
            /* A host is in one measurement at a time, so all of its paths would take long. */
            size_t out = 0, in = 0;
            if (!slowness(exam, row, host))
                continue;
            EACH_PATH (path, exam)
                if (is_measured(path, row))
                    path->due |=
                        (path->from == host && out++ < 2) || (path->to == host && in++ < 2);
            any = true;
        }
    }
    return any;
}

static void report_slow(const struct examination *exam, size_t row, size_t host, const char *how)
{
    const struct path *own = NULL;
    EACH_PATH (path, exam)
        if (is_measured(path, row) && (!own || path->from == host))
            own = path;
    if (!own)
        return;
    const char *const text =
        phrase("By %s%s%s, %s.", own->provider, *own->interface ? " on " : "", own->interface, how);
    const char *const tools =
        own->type == PATH_RDMA
            ? "`ibv_devinfo -v` shows the port's width and speed"
            : phrase("`ethtool %s` shows the link's speed, and `tc qdisc` any limit on its rate",
                     *own->interface ? own->interface : "INTERFACE");
    finding_concerns(finding_add(exam->findings, KIND_SLOW_HOST, text,
                                 phrase("Check its cable, its switch port and its load; %s. Until "
                                        "then leave the host out, as the others will wait for it.",
                                        tools)),
                     exam->hosts[host].name);
}

void judge_speed(const struct examination *exam)
{
    for (size_t row = 0; row < exam->row_count; row++) {
        for (size_t host = 0; host < exam->host_count; host++) {
            const char *const how = slowness(exam, row, host);
            if (how)
                report_slow(exam, row, host, how);
        }
    }
}
