/* A seeded pairwise sample of a family: any two values that can meet in a case do so in one. */
#include "cases.h"

#include <stdlib.h>
#include <string.h>

enum { FRUITLESS_DRAWS = 2000, LAST_FRUITLESS_DRAWS = 100000 };

struct coverage {
    bool met[MAX_DIMENSIONS][MAX_DIMENSIONS][MAX_VALUES][MAX_VALUES];
};

/* SplitMix64 */
uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof hash) {
        uint64_t word = 0;
        if (length - at >= sizeof word)
            memcpy(&word, (const char *)bytes + at, sizeof word);
        else
            memcpy(&word, (const char *)bytes + at, length - at);
        hash ^= word;
        hash = next_random(&hash);
    }
    return hash;
}

static int count_new_pairs(const struct coverage *coverage, const int *choice, int dimensions)
{
    int count = 0;
    for (int i = 0; i < dimensions; i++)
        for (int j = 0; j < i; j++)
            count += !coverage->met[i][j][choice[i]][choice[j]];
    return count;
}

static void cover(struct coverage *coverage, const int *choice, int dimensions)
{
    for (int i = 0; i < dimensions; i++)
        for (int j = 0; j < i; j++)
            coverage->met[i][j][choice[i]][choice[j]] = true;
}

/* Draws cases at random and keeps those with enough new pairs. When none turns up for a while,
 * fewer are enough. Each round is another such sample. */
void print_sample(const struct family *family, int round)
{
    struct coverage *const coverage = allocate(sizeof *coverage);
    const int dimensions = count_dimensions(family);
    uint64_t random = hash_bytes((uint64_t)round, family->name, strlen(family->name));
    int values[MAX_DIMENSIONS], choice[MAX_DIMENSIONS];
    for (int i = 0; i < dimensions; i++)
        values[i] = count_values(&family->dimensions[i]);
    for (int enough = dimensions * (dimensions - 1) / 2; enough > 0; enough--) {
        const int limit = enough == 1 ? LAST_FRUITLESS_DRAWS : FRUITLESS_DRAWS;
        for (int fruitless = 0; fruitless < limit; fruitless++) {
            for (int i = 0; i < dimensions; i++)
                choice[i] = (int)(next_random(&random) % (uint64_t)values[i]);
            if (!family->constrain(choice) ||
                count_new_pairs(coverage, choice, dimensions) < enough)
                continue;
            cover(coverage, choice, dimensions);
            print_name(family, choice);
            fruitless = 0;
        }
    }
    free(coverage);
}
