/* Trying paths from this host, all at once so that dead ones share their wait, and then measuring
 * them one at a time. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "probe.h"

/* On either side of the usual MTUs. Each is echoed before the next is sent. */
static const size_t ladder[] = {256, 512, 1024, 1280, 2048, 4096, 8192, ECHO_MAX};
enum { RUNGS = sizeof ladder / sizeof *ladder };

struct origin {
    weft_endpoint *endpoint;
    weft_key region;
    const char *error;
};

struct probe {
    struct origin *origin;
    weft_peer peer;
    uint32_t rank;   /* of the target */
    weft_key region; /* of the target */
    bool may_move;   /* weft chooses the route, and takes time to leave a bad one */
    bool rdma;       /* connecting takes time for offers */
    bool reached, refused;
    size_t rung;
    size_t asked;     /* the length of the last echo */
    uint32_t awaited; /* answers and puts */
    double deadline;
    const char *error, *seen_as;
};

struct prober {
    double timeout;
    bool offers;
    struct origin origins[ORIGINS_MAX];
    struct probe *probes;
    size_t count;
    uint8_t source[REGION_SIZE];
};

static void fail(struct probe *probe, const char *error)
{
    if (!probe->error)
        probe->error = error;
    probe->awaited = 0;
}

static void expect(const struct prober *prober, struct probe *probe, int status)
{
    /* Let the library end a failed connection attempt, since its error says more. */
    const double patience = probe->reached ? (probe->may_move ? 2 : 1) : probe->rdma ? 3 : 2;
    probe->deadline = now() + patience * prober->timeout;
    probe->awaited++;
    if (status < 0)
        fail(probe, phrase("%s", weft_last_error()));
}

static void ask(const struct prober *prober, struct probe *probe, uint32_t channel, size_t length)
{
    probe->asked = length;
    expect(prober, probe,
           weft_send_active(probe->origin->endpoint, probe->peer, channel,
                            (uint64_t)(probe - prober->probes),
                            &(struct iovec){(void *)echo_pattern(), length}, 1, NULL, probe));
}

static void on_answer(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint;
    const struct prober *const prober = message->context;
    if (message->tag >= prober->count || prober->probes[message->tag].awaited == 0)
        return;
    struct probe *const probe = &prober->probes[message->tag];
    probe->awaited--;
    if (message->channel == CHANNEL_HELLO) {
        char *rest;
        const char *const text = phrase("%.*s", (int)message->length, (const char *)data);
        probe->reached = strtoul(text, &rest, 10) == probe->rank;
        probe->seen_as = rest + strspn(rest, " ");
        probe->region = message->value;
        if (!probe->reached)
            fail(probe, "another host of the job answered");
    } else if (message->length != probe->asked || memcmp(data, echo_pattern(), probe->asked) != 0) {
        fail(probe, "the data came damaged");
        return;
    } else if (probe->rung < RUNGS) {
        probe->rung++;
    }
    if (!probe->error && probe->rung < RUNGS)
        ask(prober, probe, CHANNEL_ECHO, ladder[probe->rung]);
}

static void poll_origin(const struct prober *prober, const struct origin *origin, int timeout_ms)
{
    weft_event events[32];
    const int count = weft_poll(origin->endpoint, events, 32, timeout_ms);
    for (const weft_event *event = events; event < events + count; event++) {
        struct probe *probe = event->context;
        for (size_t i = 0; !probe && event->status < 0 && i < prober->count; i++)
            if (prober->probes[i].origin == origin && prober->probes[i].peer == event->peer)
                probe = &prober->probes[i];
        if (probe && event->status < 0) {
            probe->refused |= event->status == WEFT_ERR_REFUSED;
            fail(probe, phrase("%s", weft_last_error()));
        } else if (probe && event->kind == WEFT_EVENT_PUT && probe->awaited > 0) {
            probe->awaited--;
            probe->deadline = MAX(probe->deadline, now() + prober->timeout);
        }
    }
}

/* `polled` is from before the last poll, so that a stall of this process is not the path's. */
static bool is_waiting(struct probe *probe, double polled)
{
    if (probe->awaited > 0 && polled > probe->deadline)
        fail(probe, NO_ANSWER);
    return probe->awaited > 0;
}

/* ---- Trying ---- */

static const char *origin_settings(const json_t *path)
{
    const char *const provider = text_at(path, "provider"), *const device = text_at(path, "device");
    if (!*provider)
        return "";
    if (!*device)
        return phrase("gateway= providers=%s", provider);
    return phrase("gateway= providers=%s %s_device='%s%s'", provider, provider, device,
                  same(provider, "ofi") ? "-rdm" : "");
}

static void open_origin(struct prober *prober, struct origin *origin, enum role role,
                        const char *settings)
{
    if (open_in_role(settings, role, &origin->endpoint) < 0 ||
        weft_register(origin->endpoint, prober->source, sizeof prober->source, WEFT_ACCESS_GET,
                      NULL, &origin->region) < 0 ||
        weft_set_handler(origin->endpoint, CHANNEL_HELLO, on_answer, prober) < 0 ||
        weft_set_handler(origin->endpoint, CHANNEL_ECHO, on_answer, prober) < 0)
        origin->error = phrase("%s", weft_last_error());
}

static void prepare(struct prober *prober, struct probe *probe, const json_t *path,
                    const char *settings)
{
    struct origin *const origin =
        &prober->origins[(uint64_t)number_at(path, "origin") % ORIGINS_MAX];
    /* A device keeps the long time of `settings`, which bounds how many offers are made. */
    const bool by_device = *text_at(path, "device");
    const char *const patience =
        by_device ? ""
                  : phrase("connect_timeout=%f", prober->timeout * (is_set(path, "rdma") ? 2 : 1));
    const bool offers = prober->offers && same(text_at(path, "provider"), "verbs");
    if (!origin->endpoint && !origin->error)
        open_origin(
            prober, origin, offers ? ROLE_OFFERS : ROLE_ANY,
            phrase("%s listen=off advertise= %s %s", settings, patience, origin_settings(path)));
    *probe = (struct probe){.origin = origin,
                            .peer = WEFT_ANY_PEER,
                            .rank = (uint32_t)number_at(path, "rank"),
                            .may_move = !*text_at(path, "provider"),
                            .rdma = is_set(path, "rdma"),
                            .error = origin->error};
    if (!origin->error &&
        weft_peer_add(origin->endpoint, text_at(path, "address"), &probe->peer) < 0)
        probe->error = phrase("%s", weft_last_error());
}

struct prober *prober_open(const char *settings, const json_t *paths, double timeout,
                           bool probes_offer)
{
    struct prober *const prober = allocate(1, sizeof *prober);
    prober->timeout = timeout;
    prober->offers = probes_offer;
    prober->count = json_array_size(paths);
    prober->probes = allocate(prober->count, sizeof *prober->probes);
    /* Untouched pages are all one, and would always be in the cache. */
    memset(prober->source, 1, sizeof prober->source);
    for (size_t i = 0; i < prober->count; i++)
        prepare(prober, &prober->probes[i], json_array_get(paths, i), settings);
    return prober;
}

void prober_try(struct prober *prober, bool rdma)
{
    for (size_t i = 0; i < prober->count; i++)
        if (!prober->probes[i].error && prober->probes[i].rdma == rdma)
            ask(prober, &prober->probes[i], CHANNEL_HELLO, 0);
    for (bool waiting = true; waiting; usleep(2000)) {
        const double polled = now();
        for (size_t i = 0; i < ORIGINS_MAX; i++)
            if (prober->origins[i].endpoint)
                poll_origin(prober, &prober->origins[i], 0);
        waiting = false;
        for (size_t i = 0; i < prober->count; i++)
            waiting |= is_waiting(&prober->probes[i], polled);
    }
    /* A connection attempt that went on would disturb the measurements. */
    for (const struct probe *at = prober->probes; at < prober->probes + prober->count; at++)
        if (at->rdma == rdma && !at->reached && at->peer != WEFT_ANY_PEER)
            weft_peer_remove(at->origin->endpoint, at->peer);
}

json_t *prober_results(const struct prober *prober)
{
    json_t *const results = json_array();
    for (const struct probe *probe = prober->probes; probe < prober->probes + prober->count;
         probe++) {
        weft_peer_report report = WEFT_PEER_REPORT_INIT;
        if (probe->reached)
            weft_peer_info(probe->origin->endpoint, probe->peer, &report);
        json_array_append_new(
            results,
            json_pack("{s:i, s:b, s:b, s:b, s:s*, s:s, s:s, s:s, s:s*, s:s}", "passed",
                      probe->rung ? (int)ladder[probe->rung - 1] : 0, "reached", probe->reached,
                      "works", !probe->error, "refused", probe->refused, "error", probe->error,
                      "provider", phrase("%s", report.provider), "route", phrase("%s", report.path),
                      "cipher", phrase("%s", report.cipher), "seen_as", probe->seen_as,
                      "passed_over", phrase("%s", probe->may_move ? report.passed_over : "")));
    }
    return results;
}

/* ---- Measuring. Other work on a host can only make a figure worse, so the best one counts. ----
 */

static bool finish(const struct prober *prober, struct probe *probe)
{
    double polled;
    do {
        polled = now();
        poll_origin(prober, probe->origin, milliseconds_until(probe->deadline));
    } while (is_waiting(probe, polled));
    return !probe->error;
}

static double measure_latency(const struct prober *prober, struct probe *probe)
{
    enum { TRIPS_MIN = 8, TRIPS_MAX = 200 };
    const double enough = now() + 0.01;
    double best = prober->timeout;
    for (int trips = 0; trips < TRIPS_MIN || (trips < TRIPS_MAX && now() < enough); trips++) {
        const double start = now();
        ask(prober, probe, CHANNEL_ECHO, 8);
        if (probe->error || !finish(prober, probe))
            break;
        const double took = now() - start;
        best = MIN(best, took);
    }
    return best / 2;
}

static bool put_burst(const struct prober *prober, struct probe *probe, size_t bytes)
{
    weft_options options = WEFT_OPTIONS_INIT;
    options.region = probe->origin->region;
    for (size_t sent = 0; sent < bytes && !probe->error; sent += REGION_SIZE)
        expect(prober, probe,
               weft_put(probe->origin->endpoint, probe->peer, probe->region, 0, prober->source,
                        MIN(bytes, REGION_SIZE), &options, probe));
    return !probe->error && finish(prober, probe);
}

/* Bursts double until they take long enough to time, so a slow path costs no more than a fast one.
 * The first of that size does not count, as a limit on the rate lets a first burst through. */
static double measure_bandwidth(const struct prober *prober, struct probe *probe, double latency)
{
    enum { BURST_MIN = 64 << 10, BURST_MAX = 32 << 20, SAMPLES = 4 };
    const double long_enough = MIN(0.005 + 20 * latency, 0.2);
    double best = 0;
    size_t bytes = BURST_MIN;
    for (int samples = 0; samples <= SAMPLES;) {
        const double start = now();
        if (!put_burst(prober, probe, bytes))
            break;
        const double took = now() - start;
        if (took < long_enough && bytes < BURST_MAX) {
            bytes *= 2;
            samples = 0;
        } else {
            best = samples++ ? MAX(best, (double)bytes / took) : 0;
        }
    }
    return best;
}

json_t *prober_measure(struct prober *prober, size_t index)
{
    if (!prober || index >= prober->count)
        return json_pack("{s:s}", "error", "no such path was tried");
    struct probe *const probe = &prober->probes[index];
    const double latency = probe->error ? 0 : measure_latency(prober, probe);
    const double bandwidth = probe->error ? 0 : measure_bandwidth(prober, probe, latency);
    return probe->error ? json_pack("{s:s}", "error", probe->error)
                        : json_pack("{s:f, s:f}", "latency", latency, "bandwidth", bandwidth);
}

void prober_close(struct prober *prober)
{
    if (!prober)
        return;
    for (size_t i = 0; i < ORIGINS_MAX; i++)
        weft_close(prober->origins[i].endpoint);
    free(prober->probes);
    free(prober);
}
