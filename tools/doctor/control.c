/* Messages go in small fragments, each acknowledged before the next is sent. So no packet is ever
 * large, and the doctor can still report on a network that drops large ones. */
#include "control.h"

#include <stdlib.h>
#include <string.h>

enum { CHANNEL_FRAGMENTS, CHANNEL_ANSWERS, CHANNEL_CALLS, CHANNEL_DISMISSALS };
enum { FRAGMENT_SIZE = 400, MESSAGE_MAX = 64 << 20, GLANCE_MS = 20 };
#define PULSE_INTERVAL 0.2
/* By then weft has noticed a silent path, so a rank 0 that is still connected is itself silent. */
#define NOTICING_TIME 3.0

static uint8_t heart, felt;

static int probe(const struct control *control, weft_peer from, uint32_t channel, double seconds,
                 weft_event *event)
{
    const double deadline = now() + seconds;
    int found, timeout_ms;
    do
        found = weft_probe(control->endpoint, from, channel, WEFT_ANY_TAG, NULL,
                           timeout_ms = milliseconds_until(deadline), event);
    while (found == 0 && timeout_ms > 0);
    return found;
}

static bool is_connected(const struct control *control, weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_peer_info(control->endpoint, peer, &report);
    return report.state == WEFT_PEER_CONNECTED;
}

/* Rank 0 serves one rank at a time, and is waited for as long as it has a pulse. Its call brings
 * the key. While there is no link, weft's own timeouts decide. */
static int probe_rank_0(const struct control *control, uint32_t channel, weft_event *event)
{
    static bool feeling;
    double heard = now();
    int found;
    while ((found = probe(control, 0, channel, PULSE_INTERVAL, event)) == 0) {
        while (weft_poll(control->endpoint, event, 1, 0) > 0) {
            feeling &= event->kind != WEFT_EVENT_GET;
            heard = event->kind == WEFT_EVENT_GET ? now() : heard;
        }
        if (!is_connected(control, 0))
            heard = now();
        if (now() > heard + 2 * control->timeout + NOTICING_TIME)
            return 0;
        if (!feeling && now() > heard + control->timeout / 2 &&
            probe(control, 0, CHANNEL_CALLS, 0, event) > 0)
            feeling = weft_get(control->endpoint, 0, event->tag, 0, &felt, sizeof felt, NULL,
                               NULL) == WEFT_OK;
    }
    return found;
}

static int receive(const struct control *control, weft_peer from, uint32_t channel, double seconds,
                   char fragment[FRAGMENT_SIZE], weft_event *event)
{
    const int found = from == 0 ? probe_rank_0(control, channel, event)
                                : probe(control, from, channel, seconds, event);
    if (found <= 0)
        return found < 0 ? found : WEFT_ERR_TIMEOUT;
    return weft_recv(control->endpoint, from, channel, WEFT_ANY_TAG, fragment, FRAGMENT_SIZE,
                     event);
}

static int explain(int status, const char **why)
{
    if (status == WEFT_ERR_TIMEOUT)
        *why = "It has stopped answering.\nCheck whether the process is stopped or its host is "
               "overloaded, or raise --timeout.";
    else if (status == WEFT_ERR_TRUNCATED)
        *why = "It sent what the doctor cannot read.\nRun the same `weft doctor` as every rank.";
    else if (status != WEFT_OK)
        *why = phrase("%s", weft_last_error());
    return status;
}

/* A fragment's tag is the length of its whole message. */
int control_send(const struct control *control, weft_peer to, const json_t *message,
                 const char **why)
{
    char *const text = json_dumps(message, JSON_COMPACT), answer[FRAGMENT_SIZE];
    const size_t length = strlen(text);
    weft_event event;
    int status = WEFT_OK;
    for (size_t sent = 0; sent < length && status == WEFT_OK; sent += FRAGMENT_SIZE) {
        const bool last = length - sent <= FRAGMENT_SIZE;
        status = weft_send(control->endpoint, to, CHANNEL_FRAGMENTS, length, text + sent,
                           last ? length - sent : FRAGMENT_SIZE);
        if (status == WEFT_OK && !last)
            status = receive(control, to, CHANNEL_ANSWERS, 2 * control->timeout, answer, &event);
    }
    free(text);
    return explain(status, why);
}

int control_receive(const struct control *control, weft_peer from, json_t **message,
                    const char **why)
{
    char first[FRAGMENT_SIZE];
    weft_event event;
    *message = NULL;
    int status = receive(control, from, CHANNEL_FRAGMENTS, 0, first, &event);
    if (status != WEFT_OK || event.tag > MESSAGE_MAX)
        return explain(status != WEFT_OK ? status : WEFT_ERR_TRUNCATED, why);
    const size_t length = event.tag;
    char *const text = allocate(length + FRAGMENT_SIZE, 1);
    memcpy(text, first, event.length);
    for (size_t got = FRAGMENT_SIZE; got < length && status == WEFT_OK; got += FRAGMENT_SIZE) {
        status = weft_send(control->endpoint, from, CHANNEL_ANSWERS, 0, NULL, 0);
        if (status == WEFT_OK)
            status =
                receive(control, from, CHANNEL_FRAGMENTS, 2 * control->timeout, text + got, &event);
    }
    if (status == WEFT_OK)
        *message = json_loadb(text, length, 0, NULL);
    free(text);
    return explain(status == WEFT_OK && !*message ? WEFT_ERR_TRUNCATED : status, why);
}

weft_key control_offer_pulse(const struct control *control)
{
    weft_key key = 0;
    weft_register(control->endpoint, &heart, sizeof heart, WEFT_ACCESS_GET, NULL, &key);
    return key;
}

int control_feel_pulse(const struct control *control, weft_peer of, weft_key pulse,
                       const char **why)
{
    const double deadline = now() + 1.5 * control->timeout;
    weft_event event = {.kind = 0};
    const int status = weft_get(control->endpoint, of, pulse, 0, &felt, sizeof felt, NULL, NULL);
    while (status == WEFT_OK && (event.kind != WEFT_EVENT_GET || event.peer != of))
        if (weft_poll(control->endpoint, &event, 1, milliseconds_until(deadline)) <= 0 &&
            now() >= deadline)
            return explain(WEFT_ERR_TIMEOUT, why);
    return explain(status == WEFT_OK ? event.status : status, why);
}

int control_await_reply(const struct control *control, weft_peer from, weft_key pulse,
                        json_t **message, const char **why)
{
    const double deadline = now() + 20 * control->timeout;
    weft_event event;
    int status = WEFT_OK;
    while (status == WEFT_OK && now() < deadline &&
           probe(control, from, CHANNEL_FRAGMENTS, PULSE_INTERVAL, &event) == 0)
        status = control_feel_pulse(control, from, pulse, why);
    return status == WEFT_OK ? control_receive(control, from, message, why) : status;
}

void control_call(const struct control *control, weft_peer to, weft_key pulse)
{
    weft_isend(control->endpoint, to, CHANNEL_CALLS, pulse, NULL, 0, NULL, NULL);
}

void control_dismiss(const struct control *control, weft_peer rank)
{
    weft_isend(control->endpoint, rank, CHANNEL_DISMISSALS, 0, NULL, 0, NULL, NULL);
}

bool control_was_dismissed(const struct control *control)
{
    weft_event event;
    return probe(control, 0, CHANNEL_DISMISSALS, 0, &event) > 0;
}

bool control_sender(const struct control *control, weft_peer *from)
{
    weft_event event;
    if (weft_probe(control->endpoint, WEFT_ANY_PEER, CHANNEL_FRAGMENTS, WEFT_ANY_TAG, NULL,
                   GLANCE_MS, &event) <= 0)
        return false;
    *from = event.peer;
    return true;
}
