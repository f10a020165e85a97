/* Slurm's ranges in a host's name. Counting them first lets a huge one be refused at no cost. */
#include "host_range.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { DIGITS_MAX = 18 };

/* "7" or "007-012". Each number is padded with zeros to the width of the first. */
struct range {
    uint64_t first, count;
    int width;
};

static bool read_number(const char **at, uint64_t *number)
{
    const size_t length = strspn(*at, "0123456789");
    if (length == 0 || length > DIGITS_MAX)
        return false;
    *number = strtoull(*at, NULL, 10);
    *at += length;
    return true;
}

/* From the bracket or comma before it, to the one after it. */
static bool read_range(const char **at, struct range *range)
{
    const char *const start = ++*at;
    if (!read_number(at, &range->first))
        return false;
    uint64_t last = range->first;
    range->width = (int)(*at - start);
    if (**at == '-') {
        ++*at;
        if (!read_number(at, &last))
            return false;
    }
    range->count = last - range->first + 1;
    return last >= range->first && (**at == ',' || **at == ']');
}

static uint32_t count_in_brackets(const char *at)
{
    uint64_t count = 0;
    for (struct range range; *at != ']'; count = MIN(count + range.count, UINT32_MAX))
        if (!read_range(&at, &range))
            return 0;
    return (uint32_t)count;
}

uint32_t host_range_count(const char *pattern)
{
    uint64_t count = 1;
    for (const char *at = strchr(pattern, '['); at && count; at = strchr(at + 1, '[')) {
        count *= count_in_brackets(at);
        count = MIN(count, UINT32_MAX);
    }
    return (uint32_t)count;
}

void host_range_name(const char *pattern, uint32_t index, char *name, size_t capacity)
{
    uint32_t later = host_range_count(pattern);
    size_t length = 0;
    for (const char *at = pattern; *at && length + 1 < capacity; at++) {
        const uint32_t count = *at == '[' ? count_in_brackets(at) : 0;
        if (count == 0 || later < count) {
            name[length++] = *at;
            continue;
        }
        later /= count;
        uint64_t place = index / later % count;
        struct range range = {0};
        while (read_range(&at, &range) && place >= range.count)
            place -= range.count;
        length += (size_t)snprintf(name + length, capacity - length, "%0*llu", range.width,
                                   (unsigned long long)range.first + place);
        at = strchrnul(at, ']');
    }
    name[MIN(length, capacity - 1)] = '\0';
}
