/* Measures what a large receive pays for registration, with the cache and without it, in turns.
 *
 *   registering DEVICE */
#include <stdio.h>
#include <stdlib.h>

#include "sides.h"

enum { ROUNDS = 21, LONGEST = 16 << 20 };

static double expose_and_withdraw(const struct end *end, void *buffer, size_t length)
{
    struct weft_exposure *exposure;
    const double start = seconds_now();
    if (weft_provider.expose(end->side->self, end->link, buffer, length, WEFT_ACCESS_PUT,
                             &exposure))
        abort();
    weft_provider.withdraw(end->side->self, exposure);
    return seconds_now() - start;
}

static int compare(const void *one, const void *other)
{
    const double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

static double median_us(double times[ROUNDS])
{
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2] * 1e6;
}

int main(int argc, char **argv)
{
    uint8_t *const buffer = argc == 2 ? calloc(1, LONGEST) : NULL;
    if (!buffer) {
        fputs("usage: registering DEVICE\n", stderr);
        return 2;
    }
    struct side *const caching = side_open("verbs_device", argv[1]);
    sides_set("registration_cache", 0);
    const struct end *const ends = link_sides(caching, side_open("verbs_device", argv[1]));
    for (size_t length = LONGEST; length >= 256 << 10; length /= 8) {
        double times[2][ROUNDS];
        for (size_t i = 0; i < 2 * ROUNDS; i++)
            times[i % 2][i / 2] = expose_and_withdraw(&ends[i % 2], buffer, length);
        printf("%zu KiB: %.0f us cached, %.0f us uncached\n", length >> 10, median_us(times[0]),
               median_us(times[1]));
    }
    const int status = sides_close(NULL);
    free(buffer);
    return status;
}
