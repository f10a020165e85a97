/* Failing, waiting, timing and counting, for all benchmarks. */
#include "bench.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BULK_WINDOW = 8, WINDOW_BYTES_MAX = 256 * MIB, ITERATIONS_MIN = 4 };

void bench_fail(const struct bench *bench, enum bench_exit status, const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    progress_erase();
    if (bench->size > 0)
        fprintf(stderr, "weft bench: rank %u: %s\n", bench->rank, text);
    else
        fprintf(stderr, "weft bench: %s\n", text);
    /* Without a goodbye, so that the other ranks see a loss and fail too. */
    _exit((int)status);
}

/* As the bare socket's are. Some CPUs copy at a third of their speed between buffers whose places
 * in their pages differ by a few bytes, and where malloc() puts them is a matter of luck. */
uint8_t *bench_allocate_pages(const struct bench *bench, size_t size)
{
    void *memory;
    if (posix_memalign(&memory, (size_t)sysconf(_SC_PAGESIZE), size + 1) != 0)
        bench_fail(bench, BENCH_EXIT_ERROR, "no memory for %zu bytes", size);
    return memset(memory, 1, size);
}

void *bench_allocate(const struct bench *bench, size_t count, size_t size)
{
    void *memory = count && size ? calloc(count, size) : calloc(1, 1);
    if (!memory)
        bench_fail(bench, BENCH_EXIT_ERROR, "no memory for %zu times %zu bytes", count, size);
    return memory;
}

uint64_t bench_iterations(const struct bench *bench, size_t size, uint64_t budget, uint64_t most)
{
    if (bench->options->iterations)
        return bench->options->iterations;
    if (size <= budget / most)
        return most;
    return budget / size > ITERATIONS_MIN ? budget / size : ITERATIONS_MIN;
}

size_t window_for(const struct bench *bench, size_t size)
{
    if (bench->options->window)
        return bench->options->window;
    if (size <= (size_t)64 * KIB)
        return USUAL_WINDOW;
    if (size <= WINDOW_BYTES_MAX / BULK_WINDOW)
        return BULK_WINDOW;
    return size < WINDOW_BYTES_MAX ? WINDOW_BYTES_MAX / size : 1;
}

double clock_seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* smaps_rollup counts the pages, whereas statm may lag by many. */
uint64_t resident_bytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    if (!file)
        return 0;
    uint64_t kib = 0;
    for (char line[256]; kib == 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, "Rss:", strlen("Rss:")) == 0)
            kib = strtoull(line + strlen("Rss:"), NULL, 10);
    fclose(file);
    return kib * KIB;
}

static int ascending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double percentile(double *samples, size_t count, unsigned percent)
{
    qsort(samples, count, sizeof *samples, ascending);
    return samples[(count * percent + 99) / 100 - 1];
}
