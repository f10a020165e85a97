/* One schedule: chooses its hosts and faults from the seed, and decides who runs next. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "network.h"

/* All faults are over long before a peer may be given up, so none may be. */
#define START (1000 * SECOND)
#define FAULTY_TIME (12 * SECOND)
#define PATIENCE (60 * SECOND)
enum { STEPS_MAX = 400000 };

struct world world;
struct tally *tally;
static uint64_t deadline;

/* SplitMix64. */
__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    fprintf(stderr, "# seed %" PRIu64 " at %.6f s: ", tally->seed,
            (double)(world.now - START) / SECOND);
    vfprintf(stderr, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    fputc('\n', stderr);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    _exit(1);
}

void trace(const char *format, ...)
{
    va_list arguments;
    if (!world.verbose)
        return;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

bool fault_strikes(unsigned odds)
{
    const bool strikes = world.faults > 0 && world.now < world.faults_until && one_in(odds);
    world.faults -= strikes;
    return strikes;
}

static void freeze(unsigned host)
{
    trace("host %u freezes", host);
    tally->freezes++;
    world.hosts[host].frozen_until = world.now + any_scale(12) * MILLISECOND;
}

/* For longer than any timeout, and the hosts do not all go on at the same moment. */
static void suspend(void)
{
    const uint64_t pause = (130 + below(1000)) * SECOND;
    trace("the job is suspended");
    tally->suspensions++;
    world.now += pause;
    world.faults_until += pause;
    deadline += pause;
    for (unsigned host = 0; host < world.host_count; host++)
        world.hosts[host].frozen_until = world.now + below(500) * MILLISECOND;
}

static void strike(void)
{
    const unsigned host = (unsigned)below(world.host_count);
    const size_t kind = below(32);
    if (kind < 4) {
        freeze(host);
    } else if (kind == 4) {
        suspend();
    } else if (kind < 7) {
        network_reject(host);
    } else if (kind < 11 && world.may_move && model_is_known_to_all(host)) {
        world.may_move = false;
        network_move(host);
    } else {
        network_strike();
    }
}

static void kill_last_host(void)
{
    const unsigned host = world.host_count - 1;
    trace("host %u is killed", host);
    tally->kills++;
    world.hosts[host].killed = true;
    network_kill(host);
}

/* One of those with work to do now. If there is none, the clock jumps, but not past `until`. */
static struct host *next_host(uint64_t until)
{
    struct host *chosen = NULL;
    unsigned ready = 0;
    for (unsigned i = 0; i < world.host_count; i++) {
        struct host *const host = &world.hosts[i];
        if (!host->endpoint || (host->killed && host != world.closing))
            continue;
        const uint64_t core = endpoint_due(host->endpoint);
        const uint64_t network = core <= world.now ? 0 : network_due(i);
        const uint64_t due = MAX(MIN(core, network), host->frozen_until);
        if (due <= world.now && one_in(++ready))
            chosen = host;
        until = MIN(until, due);
    }
    world.now = MAX(world.now + any_scale(17), MIN(until, deadline));
    return chosen;
}

/* Returns the host that ran, or that should if it is closing. */
static const struct host *step(uint64_t until)
{
    if (++world.steps > STEPS_MAX || world.now >= deadline) {
        model_describe_unsettled();
        fail("%s hangs, after %" PRIu64 " steps", world.closing ? "a close" : "the job",
             world.steps);
    }
    if (fault_strikes(world.fault_odds))
        strike();
    copies_haunt();
    struct host *const host = next_host(until);
    if (host)
        world.current = (unsigned)(host - world.hosts);
    if (host && host != world.closing)
        model_poll(world.current);
    return host;
}

void world_yield(void)
{
    while (step(NEVER) != world.closing)
        continue;
}

static void settle(void)
{
    while (!model_is_settled())
        step(NEVER);
}

static void choose(void)
{
    static const uint32_t both = WEFT_CAN_READ | WEFT_CAN_WRITE;
    const uint32_t abilities[] = {
        0,
        both | WEFT_COPIES_BY_CPU | WEFT_FENCES,
        both | WEFT_ONE_SIDED | WEFT_FENCES,
        both | WEFT_ONE_SIDED,
        WEFT_CAN_READ | WEFT_ONE_SIDED,
        WEFT_CAN_READ | WEFT_COPIES_BY_CPU,
    };
    world.host_count = one_in(2) ? 2 : 3 + (unsigned)below(2);
    world.networks = 1 + (unsigned)below(NETWORKS);
    world.fabric = one_in(2) ? WEFT_BY_IP : one_in(2) ? WEFT_BY_GUID : WEFT_BY_OFFER;
    if (world.fabric != WEFT_BY_IP)
        world.abilities = abilities[below(sizeof abilities / sizeof *abilities)];
    world.copy_from = (uint32_t)any_scale(11);
    world.eager_limit = any_scale(9);
    world.faults = (unsigned)any_scale(4);
    world.faults_until = START + FAULTY_TIME;
    world.evicts = one_in(4);
    world.firewalled = world.evicts ? HOSTS_MAX : (unsigned)below(4 * HOSTS_MAX);
    world.mostly_puts = one_in(world.abilities & WEFT_ONE_SIDED ? 2 : 8);
    world.renews = one_in(4);
    world.removes = one_in(4);
    world.encrypts = !one_in(3);
    world.kills = one_in(6);
    world.may_move = world.firewalled >= world.host_count;
    world.scarce = one_in(4);
    world.fault_odds = 4 + (unsigned)any_scale(6);
    world.short_odds = one_in(2) ? 0 : (unsigned)any_scale(3);
    world.copy_odds = one_in(2) ? 0 : 1 + (unsigned)any_scale(3);
}

static void open_hosts(void)
{
    static const char *const providers[] = {
        [WEFT_BY_IP] = "tcp", [WEFT_BY_GUID] = "shm,tcp", [WEFT_BY_OFFER] = "verbs,tcp"};
    char settings[256], addresses[HOSTS_MAX][WEFT_ADDRESS_MAX];
    const bool batches = one_in(2);
    snprintf(settings, sizeof settings,
             "keeper=off spin=0 close_timeout=120s refusal_timeout=25s log=%s providers=%s "
             "eager_limit=%zu batch=%s%s%s%s",
             world.verbose ? "debug" : "off", providers[world.fabric], world.eager_limit,
             batches ? "on" : "off", world.evicts ? " max_links=2" : "",
             world.scarce ? " eager_memory=0" : "", world.encrypts ? "" : " encryption=off");
    trace("%u hosts, %u networks, abilities %#x, %s", world.host_count, world.networks,
          world.abilities, settings);
    for (world.current = 0; world.current < world.host_count; world.current++) {
        weft_endpoint **const endpoint = &world.hosts[world.current].endpoint;
        if (weft_open(settings, endpoint) || weft_address(*endpoint, addresses[world.current]))
            fail("%s", weft_last_error());
    }
    for (struct host *host = world.hosts; host < world.hosts + world.host_count; host++)
        for (unsigned i = 0; i < world.host_count; i++)
            if (weft_peer_add(host->endpoint, addresses[i], &host->peers[i]))
                fail("%s", weft_last_error());
}

/* As a process does before it exits. This one then goes on. */
static void drain(unsigned host)
{
    trace("host %u drains", host);
    while (!endpoint_drain(world.hosts[host].endpoint))
        step(NEVER);
    model_check_drained(host);
}

static void work(void)
{
    const unsigned pace = (unsigned)any_scale(4);
    for (size_t left = 2 + any_scale(6); left > 0; left--) {
        /* Long enough for idle rails to close, and for evicted peers to be checked. */
        const uint64_t until = world.now + (one_in(24) ? any_scale(13) * MILLISECOND : 0);
        deadline = until + PATIENCE;
        model_start_any();
        if (world.renews && one_in(8))
            model_renew_region();
        for (size_t steps = below(pace + 1); steps > 0 || world.now<until; steps -= steps> 0)
            step(until);
        if (one_in(32))
            drain((unsigned)below(world.host_count));
    }
    if (world.kills)
        kill_last_host();
    else if (!world.scarce && one_in(2))
        while (model_is_delivering())
            step(NEVER);
    model_pair_up();
    settle();
}

static void close_host(unsigned number)
{
    struct host *const host = world.closing = &world.hosts[number];
    trace("host %u closes", number);
    world.current = number;
    world.faults += one_in(2);
    world.faults_until = world.now + SECOND;
    deadline = world.now + (host->killed ? 3 : 1) * PATIENCE;
    endpoint_tally(host->endpoint);
    model_last_words(number);
    if (weft_close(host->endpoint) != WEFT_OK && !host->killed)
        fail("host %u: %s", number, weft_last_error());
    host->endpoint = NULL;
    world.closing = NULL;
    settle();
}

void world_run(uint64_t seed, bool verbose)
{
    world = (struct world){.random = seed, .now = START, .verbose = verbose};
    world.random = random_bits();
    tally->seed = seed;
    choose();
    network_begin();
    open_hosts();
    model_begin();
    work();
    for (unsigned host = 0; host < world.host_count; host++)
        close_host(host);
    model_end();
    network_end();
}
