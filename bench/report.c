/* Rank 0's output: text as the figures come, or one JSON object at the end. */
#include "bench.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Raised only if a field is removed or changes its meaning. */
enum { JSON_FORMAT = 1 };
enum { LINK_KINDS_MAX = 12 };

/* The kinds of link that carried data. The unused ones are empty. */
struct link_kinds {
    struct link_kind all[LINK_KINDS_MAX];
};

void report_text(const struct bench *bench, const char *format, ...)
{
    if (bench->rank != 0 || bench->options->json)
        return;
    progress_erase();
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    fflush(stdout);
}

void report_progress(const struct bench *bench, const char *format, ...)
{
    if (bench->rank != 0)
        return;
    char words[56];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    progress_show(bench->name, words);
}

size_t report_row(const struct bench *bench, size_t row)
{
    const struct bench_options *options = bench->options;
    report_progress(bench, "%zu B, size %zu of %zu", options->sizes[row], row + 1,
                    options->size_count);
    return options->sizes[row];
}

static void append(const struct bench *bench, const char *array, json_t *value)
{
    if (json_array_append_new(json_object_get(bench->report, array), value) != 0)
        bench_fail(bench, BENCH_EXIT_ERROR, "cannot add to the report's %s", array);
}

void report_result(const struct bench *bench, const char *format, ...)
{
    if (bench->rank != 0 || !bench->options->json)
        return;
    va_list arguments;
    va_start(arguments, format);
    json_t *result = json_vpack_ex(NULL, 0, format, arguments);
    va_end(arguments);
    append(bench, "results", result);
}

void report_begin(struct bench *bench)
{
    bench->report = json_pack("{si ss ss sI s[] s[] s[]}", "format", JSON_FORMAT, "benchmark",
                              bench->name, "weft_version", bench_version(), "ranks",
                              (json_int_t)bench->size, "providers", "ciphers", "results");
    if (!bench->report)
        bench_fail(bench, BENCH_EXIT_ERROR, "no memory for the report");
}

static void add_kind(struct link_kinds *kinds, const struct link_kind *kind)
{
    for (size_t i = 0; i < LINK_KINDS_MAX && kind->provider[0]; i++) {
        if (!kinds->all[i].provider[0])
            kinds->all[i] = *kind;
        if (memcmp(&kinds->all[i], kind, sizeof *kind) == 0)
            return;
    }
}

static void combine_kinds(void *into, const void *other, size_t size)
{
    (void)size;
    for (size_t i = 0; i < LINK_KINDS_MAX; i++)
        add_kind(into, &((const struct link_kinds *)other)->all[i]);
}

/* Those between the ranks; a rank's own counts only if it is alone. */
static struct link_kinds kinds_used(const struct bench *bench)
{
    struct link_kinds kinds = {0};
    for (weft_peer peer = 0; peer < bench->size; peer++) {
        const struct link_kind kind = bench_link_kind(bench, peer);
        if (peer != bench->rank || bench->size == 1)
            add_kind(&kinds, &kind);
    }
    bench_reduce(bench, &kinds, sizeof kinds, combine_kinds);
    return kinds;
}

static bool repeats_provider(const struct link_kinds *kinds, const struct link_kind *kind)
{
    const struct link_kind *first = kinds->all;
    while (strcmp(first->provider, kind->provider) != 0)
        first++;
    return first != kind;
}

void report_end(struct bench *bench, const struct benchmark *benchmark)
{
    progress_erase();
    const struct link_kinds kinds = kinds_used(bench);
    for (size_t i = 0; i < LINK_KINDS_MAX && kinds.all[i].provider[0]; i++) {
        const struct link_kind *const kind = &kinds.all[i];
        const bool is_new = !repeats_provider(&kinds, kind);
        if (is_new)
            append(bench, "providers", json_string(kind->provider));
        append(bench, "ciphers",
               json_pack("{ss ss}", "provider", kind->provider, "cipher", kind->cipher));
        if (is_new && !benchmark->is_bare)
            report_text(bench, "provider %s\n", kind->provider);
        if (!benchmark->is_bare)
            report_text(bench, "cipher %s on %s\n", kind->cipher, kind->provider);
    }
    if (bench->rank == 0 && bench->options->json) {
        json_dumpf(bench->report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        putchar('\n');
        fflush(stdout);
    }
    json_decref(bench->report);
}
