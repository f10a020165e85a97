/* The report: a table of the networks and then the findings, or the same and each path as JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <weft.h>

#include "examination.h"
#include "findings.h"

/* Raised only if a field is removed or changes its meaning. */
enum { JSON_FORMAT = 1 };
enum { WIDTH = 96 };

const char *latency_phrase(double seconds)
{
    return seconds < 1e-3 ? phrase("%.1f us", seconds * 1e6) : phrase("%.1f ms", seconds * 1e3);
}

const char *bandwidth_phrase(double bytes_a_second)
{
    return bytes_a_second < 1e9 ? phrase("%.1f MB/s", bytes_a_second / 1e6)
                                : phrase("%.2f GB/s", bytes_a_second / 1e9);
}

static const char *counted(uint64_t count, const char *noun)
{
    return phrase("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

/* ---- Text ---- */

static void print_heading(const struct examination *exam)
{
    uint64_t ranks = 0;
    for (size_t i = 0; i < exam->host_count; i++)
        ranks += (uint64_t)number_at(exam->hosts[i].survey, "ranks");
    printf("weft %s", weft_version());
    if (exam->host_count > 0)
        printf(": %s on %s", counted(ranks, "rank"),
               exam->host_count > 1 ? counted(exam->host_count, "host") : exam->hosts[0].name);
    if (exam->host_count > 0 && (exam->shape_hosts || exam->shape_ranks))
        printf(", checked for a job of %s%s",
               counted(exam->shape_hosts ? exam->shape_hosts : exam->host_count, "host"),
               exam->shape_ranks ? phrase(" with %s each", counted(exam->shape_ranks, "rank"))
                                 : "");
    putchar('\n');
}

static json_t *make_row(const struct examination *exam, size_t row)
{
    const char *provider = "", *network = "", *interface = "", *cipher = "";
    size_t tried = 0, working = 0, used = 0;
    bool various = false;
    EACH_PATH (path, exam) {
        if (!path->listed || path->row != row)
            continue;
        provider = path->provider;
        network = path->network;
        various |= *interface && *path->interface && !same(interface, path->interface);
        interface = *interface ? interface : path->interface;
        if (!strstr(cipher, path->cipher))
            cipher = phrase("%s%s%s", cipher, *cipher ? "," : "", path->cipher);
        tried++;
        working += path->outcome == OUTCOME_WORKS;
        used += path->used;
    }
    const struct figures figures = row_figures(exam, row, SIZE_MAX);
    const bool measured = figures.bandwidth > 0;
    return json_pack("[sssssssss]", provider,
                     *interface ? phrase("%s%s", interface, various ? ",..." : "") : "-",
                     *network                ? network
                     : same(provider, "tcp") ? "other"
                                             : "-",
                     *cipher ? cipher : "-", phrase("%zu/%zu", working, tried), phrase("%zu", used),
                     measured ? latency_phrase(figures.latency) : "-",
                     measured ? bandwidth_phrase(figures.bandwidth) : "-",
                     measured ? bandwidth_phrase(figures.least_bandwidth) : "-");
}

void print_rows(json_t *rows, size_t text_columns)
{
    const json_t *row;
    const size_t columns = json_array_size(json_array_get(rows, 0));
    int *const widths = allocate(columns, sizeof *widths);
    EACH (row, rows) {
        for (size_t i = 0; i < columns; i++) {
            const int width = (int)json_string_length(json_array_get(row, i));
            widths[i] = width > widths[i] ? width : widths[i];
        }
    }
    putchar('\n');
    EACH (row, rows)
        for (size_t i = 0; i < columns; i++)
            printf("%*s%s", i < text_columns ? -widths[i] : widths[i],
                   json_string_value(json_array_get(row, i)), i + 1 < columns ? "  " : "\n");
    free(widths);
    json_decref(rows);
}

static void print_table(const struct examination *exam)
{
    json_t *const rows = json_pack("[[sssssssss]]", "PROVIDER", "INTERFACE", "NETWORK", "CIPHER",
                                   "PATHS OK", "USED", "LATENCY", "BANDWIDTH", "SLOWEST");
    for (size_t i = 0; i < exam->row_count; i++)
        json_array_append_new(rows, make_row(exam, i));
    print_rows(rows, 4);
}

void print_paragraph(const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        const char *const space = length > WIDTH ? memrchr(text, ' ', WIDTH + 1) : NULL;
        if (space && space > text)
            length = (size_t)(space - text);
        printf("    %.*s\n", (int)length, text);
        text += length + (text[length] != '\0');
    }
}

static void print_checks(const struct examination *exam)
{
    uint64_t paths = 0;
    EACH_PATH (path, exam)
        paths += path->listed;
    puts("Checked: settings, installed parts, ports, descriptors, locked memory and RDMA devices.");
    if (exam->host_count > 1)
        printf("Checked between hosts: versions, addresses and %s.\n", counted(paths, "path"));
}

void print_report(const struct examination *exam)
{
    const json_t *finding;
    print_heading(exam);
    if (exam->host_count > 0)
        print_checks(exam);
    if (exam->row_count > 0)
        print_table(exam);
    if (exam->certificates)
        print_certificates(exam);
    EACH (finding, exam->findings) {
        const char *const hosts = names_phrase(json_object_get(finding, "hosts"));
        printf("\n%s: %s%s\n", text_at(finding, "severity"), finding_title(finding),
               *hosts ? phrase(" (%s)", hosts) : "");
        print_paragraph(text_at(finding, "text"));
        print_paragraph(phrase("Cure: %s", text_at(finding, "cure")));
    }
    const size_t errors = count_errors(exam->findings), all = json_array_size(exam->findings);
    if (all > 0)
        printf("\n%s, %s.\n", counted(errors, "error"), counted(all - errors, "warning"));
    else
        puts("\nNo findings.");
    if (exam->host_count == 1 && errors == 0)
        puts("To try the paths between hosts, start the doctor as a job on them: `weft doctor "
             "--help`.");
}

/* ---- JSON ---- */

static json_t *text_or_null(const char *text)
{
    return *text ? json_string(text) : json_null();
}

static json_t *figure_or_null(double figure)
{
    return figure > 0 ? json_real(figure) : json_null();
}

static json_t *path_json(const struct examination *exam, const struct path *path)
{
    static const char *const results[] = {
        [OUTCOME_FAILS] = "fails", [OUTCOME_SMALL_ONLY] = "small_only", [OUTCOME_WORKS] = "works"};
    return json_pack("{s:s, s:s, s:s, s:o, s:o, s:o, s:s, s:b, s:o, s:o, s:o, s:o}", "from",
                     exam->hosts[path->from].name, "to", exam->hosts[path->to].name, "provider",
                     path->provider, "interface", text_or_null(path->interface), "network",
                     text_or_null(path->network), "address", text_or_null(path->address), "result",
                     results[path->outcome], "used", path->used, "latency_us",
                     figure_or_null(path->latency * 1e6), "bytes_per_s",
                     figure_or_null(path->bandwidth), "error", text_or_null(path->error), "cipher",
                     text_or_null(path->cipher));
}

void print_report_as_json(const struct examination *exam)
{
    json_t *const hosts = json_array(), *const paths = json_array();
    for (const struct host *host = exam->hosts; host < exam->hosts + exam->host_count; host++)
        json_array_append_new(hosts, json_pack("{s:s, s:I, s:I, s:s, s:o*}", "name", host->name,
                                               "first_rank", (json_int_t)host->rank, "ranks",
                                               number_at(host->survey, "ranks"), "weft_version",
                                               text_at(host->survey, "weft_version"), "facts",
                                               exam->certificates ? host_facts(host) : NULL));
    EACH_PATH (path, exam)
        if (path->listed)
            json_array_append_new(paths, path_json(exam, path));
    json_t *const report =
        json_pack("{s:i, s:s, s:b, s:o, s:o, s:O, s:O*}", "format", JSON_FORMAT, "weft_version",
                  weft_version(), "ok", count_errors(exam->findings) == 0, "hosts", hosts, "paths",
                  paths, "findings", exam->findings, "certificates", exam->certificates);
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(report);
}
