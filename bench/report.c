/* Rank 0's output: text as the figures come, or one JSON object at the end. */
#include "bench.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Raised only if a field is removed or changes its meaning. */
enum { JSON_FORMAT = 1 };
enum { PROVIDERS_MAX = 8 };

struct providers {
    char names[PROVIDERS_MAX][PROVIDER_NAME_SIZE]; /* the unused ones are empty */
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
    bench->report = json_pack("{si ss ss sI s[] s[]}", "format", JSON_FORMAT, "benchmark",
                              bench->name, "weft_version", bench_version(), "ranks",
                              (json_int_t)bench->size, "providers", "results");
    if (!bench->report)
        bench_fail(bench, BENCH_EXIT_ERROR, "no memory for the report");
}

static void add_provider(struct providers *providers, const char name[PROVIDER_NAME_SIZE])
{
    for (size_t i = 0; i < PROVIDERS_MAX && name[0]; i++) {
        if (!providers->names[i][0])
            snprintf(providers->names[i], PROVIDER_NAME_SIZE, "%.*s", PROVIDER_NAME_SIZE - 1, name);
        if (strcmp(providers->names[i], name) == 0)
            return;
    }
}

static void combine_providers(void *into, const void *other, size_t size)
{
    (void)size;
    for (size_t i = 0; i < PROVIDERS_MAX; i++)
        add_provider(into, ((const struct providers *)other)->names[i]);
}

/* Those between the ranks; a rank's own counts only if it is alone. */
static struct providers providers_used(const struct bench *bench)
{
    struct providers providers = {0};
    for (weft_peer peer = 0; peer < bench->size; peer++) {
        char name[PROVIDER_NAME_SIZE];
        bench_provider(bench, peer, name);
        if (peer != bench->rank || bench->size == 1)
            add_provider(&providers, name);
    }
    bench_reduce(bench, &providers, sizeof providers, combine_providers);
    return providers;
}

void report_end(struct bench *bench, const struct benchmark *benchmark)
{
    progress_erase();
    const struct providers providers = providers_used(bench);
    for (size_t i = 0; i < PROVIDERS_MAX && providers.names[i][0]; i++) {
        append(bench, "providers", json_string(providers.names[i]));
        if (!benchmark->is_bare)
            report_text(bench, "provider %s\n", providers.names[i]);
    }
    if (bench->rank == 0 && bench->options->json) {
        json_dumpf(bench->report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        putchar('\n');
        fflush(stdout);
    }
    json_decref(bench->report);
}
