/* The endpoint that other hosts' probes connect to. A thread of its own answers them. */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../info.h"
#include "describe.h"
#include "mirror.h"
#include "probe.h"

/* Kept until the end, as a send owns its buffer. */
struct hello {
    struct hello *next;
    char text[160];
};

struct target {
    weft_endpoint *endpoint;
    uint32_t rank;
    weft_key key;
    pthread_t thread;
    atomic_bool stopping;
    struct hello *hellos;
    struct mirror *mirror;
    uint8_t region[REGION_SIZE];
};

static uint8_t pattern[ECHO_MAX];

static void make_pattern(void)
{
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)(i % 251);
}

const uint8_t *echo_pattern(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_pattern);
    return pattern;
}

/* An answer that fails shows at the prober, as silence. */
static void on_hello(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)data;
    struct target *const target = message->context;
    struct hello *const hello = allocate(1, sizeof *hello);
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_options options = WEFT_OPTIONS_INIT;
    hello->next = target->hellos;
    target->hellos = hello;
    weft_peer_info(endpoint, message->peer, &report);
    snprintf(hello->text, sizeof hello->text, "%" PRIu32 " %.128s", target->rank, report.path);
    options.flags = WEFT_IMMEDIATE;
    options.immediate = target->key;
    weft_send_active(endpoint, message->peer, CHANNEL_HELLO, message->tag,
                     &(struct iovec){hello->text, strlen(hello->text)}, 1, &options, NULL);
}

static void on_echo(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    const bool whole =
        message->length <= ECHO_MAX && memcmp(data, echo_pattern(), message->length) == 0;
    weft_send_active(endpoint, message->peer, CHANNEL_ECHO, message->tag,
                     &(struct iovec){pattern, whole ? message->length : 0}, 1, NULL, NULL);
}

static void *serve(void *argument)
{
    struct target *const target = argument;
    weft_event events[16];
    for (int count = 0; !target->stopping && count >= 0;) {
        count = weft_poll(target->endpoint, events, 16, WEFT_FOREVER);
        for (int i = 0; i < count; i++)
            mirror_take_event(target->endpoint, &events[i]);
    }
    return NULL;
}

static bool fits_role(weft_endpoint *endpoint, enum role role)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer self;
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    if (role == ROLE_ANY || weft_address(endpoint, address) < 0 ||
        weft_peer_add(endpoint, address, &self) < 0 || weft_peer_info(endpoint, self, &report) < 0)
        return true;
    return (report.guid[0] > UINT8_MAX / 2) == (role == ROLE_ANSWERS);
}

int open_in_role(const char *settings, enum role role, weft_endpoint **endpoint)
{
    int status;
    while ((status = weft_open(settings, endpoint)) == WEFT_OK && !fits_role(*endpoint, role)) {
        weft_close(*endpoint);
        *endpoint = NULL;
    }
    return status;
}

struct target *target_open(const char *settings, uint32_t rank, double timeout, enum role role)
{
    struct target *const target = allocate(1, sizeof *target);
    const double deadline = now() + timeout / 2;
    int status;
    /* The host's other ranks have just been dismissed, and may still hold the whole range. */
    while ((status = open_in_role(settings, role, &target->endpoint)) == WEFT_ERR_PORTS &&
           now() < deadline)
        usleep(20000);
    target->rank = rank;
    target->mirror = status == WEFT_OK ? mirror_open(target->endpoint) : NULL;
    if (status == WEFT_OK &&
        weft_register(target->endpoint, target->region, sizeof target->region, WEFT_ACCESS_PUT,
                      NULL, &target->key) == WEFT_OK &&
        weft_set_handler(target->endpoint, CHANNEL_HELLO, on_hello, target) == WEFT_OK &&
        weft_set_handler(target->endpoint, CHANNEL_ECHO, on_echo, target) == WEFT_OK &&
        pthread_create(&target->thread, NULL, serve, target) == 0)
        return target;
    weft_close(target->endpoint);
    mirror_close(target->mirror);
    free(target);
    return NULL;
}

json_t *target_describe(const struct target *target)
{
    char address[WEFT_ADDRESS_MAX] = "";
    const char *failure;
    char *const description = describe(target->endpoint, &failure);
    json_t *const info = description ? info_gather(description) : NULL;
    const char *const first = json_string_value(json_array_get(json_object_get(info, "listen"), 0));
    const char *const colon = first ? strrchr(first, ':') : NULL;
    weft_address(target->endpoint, address);
    json_t *const result = json_pack("{s:s, s:i}", "address", address, "port",
                                     colon ? (int)strtol(colon + 1, NULL, 10) : 0);
    json_decref(info);
    free(description);
    return result;
}

void target_close(struct target *target)
{
    if (!target)
        return;
    target->stopping = true;
    weft_wake(target->endpoint);
    pthread_join(target->thread, NULL);
    weft_close(target->endpoint);
    mirror_close(target->mirror);
    for (struct hello *at = target->hellos, *next; at; at = next) {
        next = at->next;
        free(at);
    }
    free(target);
}
