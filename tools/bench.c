/* `weft bench`: turns the command line into a benchmark and its options. */
#include "benchmarks.h"
#include "command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ITERATIONS_MAX = 100000000, PEERS_MAX = 4096, WINDOW_MAX = 65536 };

/* Protocols change at powers of two in this range. */
enum { THRESHOLD_MIN = 4 << 10, THRESHOLD_MAX = 1 << 20 };

static const char command[] = "weft bench";
static const char options_help[] =
    "\n"
    "Options:\n"
    "  --json           print one JSON object instead of text\n"
    "  --sizes LIST     message sizes, like 0,8,64K,1M, for the benchmarks by size\n"
    "  --min SIZE       or: start at this size, and double it ...\n"
    "  --max SIZE       ... up to this one\n"
    "  --iterations N   how many to time in each row\n"
    "  --window N       how many messages or operations to keep in flight\n"
    "  --seconds N      how long to run (soak: 10, idle and mixed: 5, rpc: 1 a size)\n"
    "  --peers N        how many idle peers to connect (memory: 128)\n"
    "  --memory KIND    host, or cuda to compare GPU buffers with it (bandwidth)\n"
    "  -h, --help       show this help\n"
    "\n"
    "Examples:\n"
    "  weft run -n 2 weft bench latency --sizes 8,1K --json\n"
    "  weft run --hosts host-a,host-b weft bench sweep\n"
    "  weft run -n 8 weft bench soak --seconds 60\n"
    "\n"
    "Without ssh, run this on each host, with WEFT_RANK=0 on host-a and 1 on the other:\n"
    "  WEFT_RANK=0 WEFT_SIZE=2 WEFT_KEY=$(cat job.key) WEFT_RENDEZVOUS=host-a:7100 \\\n"
    "      weft bench bandwidth\n";

/* What the user typed; NULL where nothing. */
struct words {
    const char *name, *sizes, *min, *max, *iterations, *seconds, *peers, *window, *memory;
    bool json, help;
};

static void print_help(void)
{
    static const char *const ranks[] = {
        [RANKS_ANY] = "any", [RANKS_TWO] = "2", [RANKS_SEVERAL] = "2+"};
    puts("Usage: weft run -n N weft bench NAME [OPTION]...\n\n"
         "Every benchmark checks its data, and exits non-zero on any error.\n\n"
         "  NAME        N     measures");
    for (const struct benchmark *each = benchmarks; each->name; each++)
        printf("  %-11s %-5s %s\n", each->name, ranks[each->ranks], each->summary);
    fputs(options_help, stdout);
}

static struct words read_words(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"sizes", required_argument, NULL, 's'},
                                            {"min", required_argument, NULL, 'm'},
                                            {"max", required_argument, NULL, 'M'},
                                            {"iterations", required_argument, NULL, 'i'},
                                            {"seconds", required_argument, NULL, 't'},
                                            {"peers", required_argument, NULL, 'p'},
                                            {"window", required_argument, NULL, 'w'},
                                            {"memory", required_argument, NULL, 'k'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct words words = {0};
    while (optind < argc) {
        const int option = next_option(command, argc, argv, "+:h", options);
        if (option == 'j')
            words.json = true;
        else if (option == 'h')
            words.help = true;
        else if (option == 's')
            words.sizes = optarg;
        else if (option == 'm')
            words.min = optarg;
        else if (option == 'M')
            words.max = optarg;
        else if (option == 'i')
            words.iterations = optarg;
        else if (option == 't')
            words.seconds = optarg;
        else if (option == 'p')
            words.peers = optarg;
        else if (option == 'w')
            words.window = optarg;
        else if (option == 'k')
            words.memory = optarg;
        else if (optind < argc && words.name)
            refuse_argument(command, argv[optind]);
        else if (optind < argc)
            words.name = argv[optind++];
    }
    return words;
}

static const struct benchmark *find_benchmark(const char *name)
{
    char known[256] = "";
    for (const struct benchmark *each = benchmarks; each->name; each++) {
        if (name && strcmp(each->name, name) == 0)
            return each;
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", each->name);
    }
    if (!name)
        usage_error(command, "name one of %s", known);
    usage_error(command, "unknown benchmark \"%s\"; there are %s", shown_word(name).text, known);
}

static void list_sizes(const char *list, struct bench_options *options)
{
    char copy[1024];
    if ((size_t)snprintf(copy, sizeof copy, "%s", list) >= sizeof copy)
        usage_error(command, "--sizes is too long: \"%.40s...\"", shown_name(list).text);
    for (char *rest = copy; rest;) {
        if (options->size_count == BENCH_SIZES_MAX)
            usage_error(command, "--sizes takes %d sizes at most, not \"%s\"", BENCH_SIZES_MAX,
                        shown_name(list).text);
        options->sizes[options->size_count++] = parse_size(command, "--sizes", strsep(&rest, ","));
    }
}

/* A bound that was not given yields to one that was. */
static void double_sizes(const struct benchmark *benchmark, const struct words *words,
                         struct bench_options *options)
{
    uint64_t min = words->min ? parse_size(command, "--min", words->min) : benchmark->min_size;
    uint64_t max = words->max ? parse_size(command, "--max", words->max) : benchmark->max_size;
    if (min > max && words->min && words->max)
        usage_error(command, "--min \"%s\" is above --max \"%s\"", words->min, words->max);
    if (min > max)
        min = max = words->min ? min : max;
    for (uint64_t size = min; size <= max; size = size ? 2 * size : 1) {
        const bool around =
            benchmark->has_neighbours && size >= THRESHOLD_MIN && size <= THRESHOLD_MAX;
        for (uint64_t each = size - around; each <= size + around; each++)
            options->sizes[options->size_count++] = each;
    }
}

static void check_applies(const struct benchmark *benchmark, enum bench_option option,
                          const char *name, const char *value)
{
    if (value && !(benchmark->takes & option))
        usage_error(command, "\"%s\" does not apply to %s", name, benchmark->name);
}

static struct bench_options parse_options(const struct benchmark *benchmark,
                                          const struct words *words)
{
    check_applies(benchmark, BENCH_SIZES, "--sizes", words->sizes);
    check_applies(benchmark, BENCH_SIZES, "--min", words->min);
    check_applies(benchmark, BENCH_SIZES, "--max", words->max);
    check_applies(benchmark, BENCH_ITERATIONS, "--iterations", words->iterations);
    check_applies(benchmark, BENCH_SECONDS, "--seconds", words->seconds);
    check_applies(benchmark, BENCH_PEERS, "--peers", words->peers);
    check_applies(benchmark, BENCH_WINDOW, "--window", words->window);
    if (words->memory && !benchmark->measure_cuda)
        usage_error(command, "\"--memory\" does not apply to %s", benchmark->name);
    if (words->memory && strcmp(words->memory, "host") != 0 && strcmp(words->memory, "cuda") != 0)
        usage_error(command, "--memory takes host or cuda, not \"%s\"",
                    shown_word(words->memory).text);
    if (words->sizes && (words->min || words->max))
        usage_error(command, "give either \"--sizes\" or --min and --max");

    struct bench_options options = {.json = words->json, .seconds = benchmark->seconds};
    options.cuda = words->memory && strcmp(words->memory, "cuda") == 0;
    if (words->sizes)
        list_sizes(words->sizes, &options);
    else if (benchmark->sizes && !words->min && !words->max)
        list_sizes(benchmark->sizes, &options);
    else if (benchmark->takes & BENCH_SIZES)
        double_sizes(benchmark, words, &options);
    if (words->iterations)
        options.iterations =
            parse_count(command, "--iterations", words->iterations, ITERATIONS_MAX);
    if (words->seconds)
        options.seconds = parse_seconds(command, "--seconds", words->seconds, 0, SECONDS_MAX);
    if (words->peers)
        options.peers = (uint32_t)parse_count(command, "--peers", words->peers, PEERS_MAX);
    if (words->window)
        options.window = (uint32_t)parse_count(command, "--window", words->window, WINDOW_MAX);
    return options;
}

int command_bench(int argc, char **argv)
{
    const struct words words = read_words(argc, argv);
    if (words.help) {
        print_help();
        return EXIT_SUCCESS;
    }
    const struct benchmark *benchmark = find_benchmark(words.name);
    const struct bench_options options = parse_options(benchmark, &words);
    return benchmark_run(benchmark, &options);
}
