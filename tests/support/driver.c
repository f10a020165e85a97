/* The command line of a suite, and its cases as cmocka tests. */
#include "internal.h"

#include <fnmatch.h>
#include <getopt.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>

#include <cmocka.h>

enum { CASES_MAX = 256, PATTERNS_MAX = 32, HUGE_NEEDS_GIB = 10 };

static const char usage[] =
    "usage: %s [OPTION]... [PATTERN]...\n"
    "Runs the cases whose names match a PATTERN, or all. Settings come from WEFT_* variables.\n"
    "  --provider=NAME     the provider that must carry the data (tcp)\n"
    "  --skip=PATTERN      leave these cases out\n"
    "  --huge=yes|no|only  the cases that need 10 GiB of memory (yes, if there is that much)\n"
    "  --prefix=RANK:WORDS start that rank behind these shell words, like '1:ip netns exec b'\n"
    "  --patience=SECONDS  how long a rank waits for anything (60)\n"
    "  --faults            the library of faults is preloaded: check that it hits\n"
    "  --list              print the names instead\n";

struct harness_options harness_options = {.provider = "tcp", .patience = 60};

static struct {
    const char *skipped[PATTERNS_MAX];
    size_t skipped_count;
    const char *huge;
    bool faults, list;
    int rank; /* not negative in a rank */
} choice = {.huge = "yes", .rank = -1};

static bool take_prefix(const char *text)
{
    char *end;
    unsigned long rank = strtoul(text, &end, 10);
    if (end == text || *end != ':' || rank >= RANKS_MAX)
        return false;
    harness_options.prefix[rank] = end + 1;
    return true;
}

static bool take_option(int option, const char *value)
{
    switch (option) {
    case 'p':
        harness_options.provider = value;
        return true;
    case 's':
        if (choice.skipped_count == PATTERNS_MAX)
            return false;
        choice.skipped[choice.skipped_count++] = value;
        return true;
    case 'h':
        choice.huge = value;
        return strcmp(value, "yes") == 0 || strcmp(value, "no") == 0 || strcmp(value, "only") == 0;
    case 'x':
        return take_prefix(value);
    case 't':
        harness_options.patience = (int)strtol(value, NULL, 10);
        return harness_options.patience > 0 && harness_options.patience <= 86400;
    case 'f':
        choice.faults = true;
        return true;
    case 'l':
        choice.list = true;
        return true;
    case 'r':
        choice.rank = (int)strtol(value, NULL, 10);
        return true;
    default:
        return false;
    }
}

static bool parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"provider", required_argument, NULL, 'p'},
        {"skip", required_argument, NULL, 's'},
        {"huge", required_argument, NULL, 'h'},
        {"prefix", required_argument, NULL, 'x'},
        {"patience", required_argument, NULL, 't'},
        {"faults", no_argument, NULL, 'f'},
        {"list", no_argument, NULL, 'l'},
        {"rank", required_argument, NULL, 'r'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;)
        if (!take_option(option, optarg))
            return false;
    return true;
}

/* The first number after `label` in a file, or `otherwise`. */
static uint64_t number_in(const char *path, const char *label, uint64_t otherwise)
{
    char text[4096] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    (void)fclose(file);
    const char *at = strstr(text, label);
    uint64_t number = at ? strtoull(at + strlen(label), NULL, 10) : 0;
    return number ? number : otherwise;
}

static bool huge_fits(void)
{
    uint64_t needed = (uint64_t)HUGE_NEEDS_GIB << 30;
    return !SANITIZED && number_in("/proc/meminfo", "MemAvailable:", 0) * KIB >= needed &&
           number_in("/sys/fs/cgroup/memory.max", "", UINT64_MAX) >= needed;
}

const char *own_cgroup(void)
{
    static char folder[320];
    char line[256] = "";
    FILE *const file = fopen("/proc/self/cgroup", "re");
    while (file && strncmp(line, "0::", 3) != 0 && fgets(line, sizeof line, file))
        continue;
    if (file)
        (void)fclose(file);
    const bool beside_v1 = access("/sys/fs/cgroup/unified", F_OK) == 0;
    (void)snprintf(folder, sizeof folder, "/sys/fs/cgroup%s%.*s", beside_v1 ? "/unified" : "",
                   (int)strcspn(line + 3, "\n"), line + 3);
    return strncmp(line, "0::", 3) == 0 && access(folder, W_OK) == 0 ? folder : NULL;
}

static bool matches(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool wanted(const struct test_case *test)
{
    if (strcmp(choice.huge, test->flags & CASE_HUGE ? "no" : "only") == 0)
        return false;
    return (choice.faults || !(test->flags & CASE_FAULTS)) &&
           (!(test->flags & CASE_CGROUP) || own_cgroup()) &&
           !matches(test->name, choice.skipped, choice.skipped_count);
}

static void run_case(void **state)
{
    const char *trouble = launch(*state);
    if (trouble)
        fail_msg("%s", trouble);
}

int harness_main(int argc, char **argv, const struct test_case *const *groups)
{
    if (!parse(argc, argv)) {
        (void)fprintf(stderr, usage, argv[0]);
        return 2;
    }
    const char *const *patterns = (const char *const *)argv + optind;
    size_t pattern_count = (size_t)(argc - optind);

    static struct CMUnitTest tests[CASES_MAX];
    size_t count = 0;
    size_t too_large = 0;
    for (; *groups; groups++) {
        for (const struct test_case *test = *groups; test->name; test++) {
            if (pattern_count && !matches(test->name, patterns, pattern_count))
                continue;
            if (choice.rank >= 0)
                return rank_main(test, (uint32_t)choice.rank);
            if (!wanted(test))
                continue;
            if (test->flags & CASE_HUGE && !choice.list && !huge_fits()) {
                too_large++;
                continue;
            }
            CHECK(count < CASES_MAX);
            tests[count++] = (struct CMUnitTest){test->name, run_case, NULL, NULL, (void *)test};
        }
    }
    if (count + too_large == 0) {
        (void)fprintf(stderr, "no case is selected; see --list\n");
        return 2;
    }
    if (choice.list) {
        for (size_t i = 0; i < count; i++)
            puts(tests[i].name);
        return 0;
    }
    if (too_large)
        printf("%s# SKIP %zu huge cases, which need %d GiB and no sanitizer\n",
               count ? "" : "1..0 ", too_large, HUGE_NEEDS_GIB);
    if (count == 0)
        return 0;
    (void)signal(SIGPIPE, SIG_IGN); /* a note may be on its way to a rank that has failed */
    return _cmocka_run_group_tests(harness_options.provider, tests, count, NULL, NULL) != 0;
}
