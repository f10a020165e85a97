/* Runs the scenarios on the source as it is, and then with one access weakened at a time. The file
 * `orders` says how strong each must be, and every access that is not relaxed must be in it. */
#include <stdio.h>
#include <stdlib.h>

#include "scenarios.h"

enum { SITES_MAX = 128, SCENARIOS_MAX = 32, NAME_SIZE = 128 };
enum strength { RELAXED, ACQUIRE_RELEASE, SEQUENTIAL };
static const char *const strengths[] = {"relaxed", "acq_rel", "seq_cst"};

struct site {
    char name[NAME_SIZE];
    const char *function, *access;
    enum strength written;
    bool reached_by[SCENARIOS_MAX];
};

static struct site sites[SITES_MAX];
static size_t site_count, scenario_count, running, results;
static const struct scenario *scenarios[SCENARIOS_MAX];
static const struct site *weakened;
static enum strength weakened_to;

static struct site *find_site(const char *function, const char *access, int order)
{
    struct site *site = sites;
    while (site < sites + site_count &&
           (strcmp(site->function, function) != 0 || strcmp(site->access, access) != 0))
        site++;
    if (site == sites + site_count) {
        model_check(++site_count < SITES_MAX);
        *site = (struct site){"", function, access,
                              order == memory_order_seq_cst ? SEQUENTIAL : ACQUIRE_RELEASE};
        snprintf(site->name, sizeof site->name, "%s: %s", function, access);
    }
    return site;
}

int order_at(const char *file, const char *function, const char *access, int order)
{
    if (order == memory_order_relaxed || strstr(file, "tests/model/"))
        return order;
    if (!weakened) {
        find_site(function, access, order)->reached_by[running] = true;
        return order;
    }
    if (strcmp(function, weakened->function) != 0 || strcmp(access, weakened->access) != 0)
        return order;
    if (weakened_to == RELAXED)
        return memory_order_relaxed;
    return strncmp(access, "load", 4) == 0    ? memory_order_acquire
           : strncmp(access, "store", 5) == 0 ? memory_order_release
                                              : memory_order_acq_rel;
}

static bool report(bool passed, const char *name, const char *remark)
{
    printf("%sok %zu - %s%s\n", passed ? "" : "not ", ++results, name, remark);
    return passed;
}

/* Most faults show within a few schedules of some scenario, so all are tried briefly first. */
static bool is_caught(const struct site *site, enum strength strength, unsigned schedules)
{
    weakened = site;
    weakened_to = strength;
    for (unsigned shift = 12; shift > 0; shift -= 4)
        for (size_t i = 0; i < scenario_count; i++)
            if (site->reached_by[i] &&
                !model_passes(scenarios[i], 1 + (schedules >> (shift - 4)), false))
                return true;
    return false;
}

static enum strength needed_by(const struct site *site, unsigned schedules)
{
    enum strength needed = site->written;
    while (needed > RELAXED && !is_caught(site, needed - 1, schedules))
        needed--;
    return needed;
}

/* A line of the file is a strength and a site's name. */
static bool check_site(const struct site *site, FILE *orders, unsigned schedules)
{
    char strength[16], name[NAME_SIZE];
    rewind(orders);
    while (fscanf(orders, "%15s %127[^\n]", strength, name) == 2) {
        if (*strength == '#' || strcmp(name, site->name) != 0)
            continue;
        for (enum strength needed = ACQUIRE_RELEASE; needed <= SEQUENTIAL; needed++)
            if (strcmp(strength, strengths[needed]) == 0)
                return report(site->written >= needed && is_caught(site, needed - 1, schedules),
                              name, " fails if it is any weaker");
        return true;
    }
    printf("# Add to tests/model/orders: %s %s\n", strengths[needed_by(site, schedules)],
           site->name);
    return report(false, site->name, " is listed");
}

int main(int argc, char **argv)
{
    const struct scenario *const lists[] = {lock_scenarios, shm_scenarios, NULL};
    FILE *const orders = argc == 3 ? fopen(argv[1], "re") : NULL;
    bool passed = true;
    if (!orders) {
        fputs("usage: model ORDERS SCHEDULES\n", stderr);
        return 2;
    }
    const unsigned schedules = (unsigned)strtoul(argv[2], NULL, 10);
    for (size_t i = 0; lists[i]; i++)
        for (const struct scenario *at = lists[i]; at->name; at++)
            scenarios[scenario_count++] = at;
    for (; running < scenario_count; running++)
        passed &= report(model_passes(scenarios[running], schedules, false) ||
                             model_passes(scenarios[running], schedules, true),
                         scenarios[running]->name, "");
    for (size_t i = 0, count = passed ? site_count : 0; i < count; i++)
        passed &= check_site(&sites[i], orders, schedules);
    printf("1..%zu\n", results);
    fclose(orders);
    return !passed;
}
