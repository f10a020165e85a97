/* What rank 0 learns of the job, and the steps from there to the report. */
#ifndef DOCTOR_EXAMINATION_H
#define DOCTOR_EXAMINATION_H

#include <stdint.h>

#include "support.h"

/* Paths grow with the square of this. Of more hosts, each is still checked by itself. */
enum { PROBED_HOSTS_MAX = 256 };

struct host {
    const char *name; /* unique in the job */
    uint32_t rank;    /* its first */
    json_t *survey;
    json_t *target; /* from target_describe(), if it listens */
    bool lost;
};

enum path_type {
    PATH_CHOSEN, /* whatever weft takes with the user's settings */
    PATH_TCP,    /* to one address */
    PATH_RDMA,   /* by one device */
};

enum outcome { OUTCOME_UNKNOWN, OUTCOME_FAILS, OUTCOME_SMALL_ONLY, OUTCOME_WORKS };

/* One route, tried in one direction. No text is NULL. */
struct path {
    size_t from, to;
    size_t index; /* among the paths from its host */
    uint32_t origin;
    enum path_type type;
    const char *provider;
    const char *interface; /* or device, at the host that connects */
    const char *network;   /* a subnet that both hosts are on, ROUTED, or "" */
    const char *address;   /* the IP address that was tried */

    enum outcome outcome;
    bool refused;
    json_int_t passed; /* the longest echo */
    const char *error, *route, *seen_from, *passed_over, *cipher;

    bool used;   /* weft itself chooses this path */
    bool listed; /* it has a place in the table */
    size_t row;
    bool due;                  /* to be measured */
    double latency, bandwidth; /* seconds, and bytes a second; 0 if not measured */
};

#define ROUTED "routed"

struct examination {
    uint64_t shape_hosts, shape_ranks; /* what hosts are checked for; 0 stands for the job's own */
    struct host *hosts;
    size_t host_count;
    struct path *paths; /* by `from`, then by `to` */
    size_t path_count;
    size_t *pairs; /* where each pair's paths begin */
    size_t row_count;
    json_t *findings;
    json_t *certificates; /* as in the JSON report; NULL without --certify */
};

#define EACH_PATH(path, exam)                                                                      \
    for (struct path * (path) = (exam)->paths; (path) < (exam)->paths + (exam)->path_count;        \
         (path)++)
#define EACH_PATH_BETWEEN(path, exam, from, to)                                                    \
    for (struct path * (path) = pair_begin(exam, from, to);                                        \
         (path) < pair_begin(exam, from, (to) + 1); (path)++)

/* conductor.c */
struct worker;
void conduct(struct examination *exam, struct worker *worker);
/* Has the hosts carry out their orders at the same time, and puts each reply in its order's place.
 * NULL stands for no order, and for no reply. */
void exchange(const struct examination *exam, struct worker *worker, json_t **orders);

/* certificates.c */
void certify(const struct examination *exam, struct worker *worker);
void print_certificates(const struct examination *exam);
/* What a bug report needs to know of a host. It holds no secret. */
json_t *host_facts(const struct host *host);

/* paths.c */
void paths_plan(struct examination *exam);
json_t *path_order(const struct examination *exam, const struct path *path);
void path_record(struct path *path, const json_t *result);
void paths_arrange(struct examination *exam);
struct path *pair_begin(const struct examination *exam, size_t from, size_t to);
const struct path *chosen_path(const struct examination *exam, size_t from, size_t to);
/* The address of an interface in a survey, if it is selected and means the same on every host. */
const char *global_address(const json_t *interface);
/* The host's interface with this address, or on this subnet; or NULL. */
const json_t *interface_with(const struct host *host, const char *address);
const json_t *interface_on(const struct host *host, const char *network);

/* slow.c */
struct figures {
    double latency, bandwidth, least_bandwidth;
    size_t count;
};
/* The medians of a row's measured paths that do not touch the host `without`. */
struct figures row_figures(const struct examination *exam, size_t row, size_t without);
/* Makes the paths of hosts that seem slow due again, and says whether there are any. */
bool suspect_slow_hosts(const struct examination *exam);
void judge_speed(const struct examination *exam);

/* host_findings.c, path_findings.c */
void judge_hosts(const struct examination *exam);
void judge_paths(const struct examination *exam);

/* missing_parts.c */
void check_parts(const struct examination *exam, const struct host *host);

/* report.c */
void print_report(const struct examination *exam);
void print_report_as_json(const struct examination *exam);
/* Prints and frees a table of strings, whose first columns are text and the rest figures. */
void print_rows(json_t *rows, size_t text_columns);
/* Indents each line, and breaks long ones at a space. */
void print_paragraph(const char *text);
const char *latency_phrase(double seconds);
const char *bandwidth_phrase(double bytes_a_second);

#endif
