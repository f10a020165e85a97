/* Messages go in small fragments, each acknowledged before the next is sent. So no packet is ever
 * large, and the doctor can still report on a network that drops large ones. */
#include "control.h"

#include <stdlib.h>
#include <string.h>

enum { CHANNEL_FRAGMENTS, CHANNEL_ANSWERS, CHANNEL_CALLS };
enum { FRAGMENT_SIZE = 400, MESSAGE_MAX = 64 << 20, GLANCE_MS = 20, PULSE_MS = 200 };

static uint8_t heart, felt;

static int patience_ms(const struct control *control)
{
    return (int)(2000 * control->timeout);
}

static int receive(const struct control *control, weft_peer from, uint32_t channel, int timeout_ms,
                   char fragment[FRAGMENT_SIZE], weft_event *event)
{
    const int found =
        weft_probe(control->endpoint, from, channel, WEFT_ANY_TAG, NULL, timeout_ms, event);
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
        /* Rank 0 answers one rank at a time, and is waited for as long as it lives. */
        if (status == WEFT_OK && !last)
            status = receive(control, to, CHANNEL_ANSWERS,
                             to == 0 ? WEFT_FOREVER : patience_ms(control), answer, &event);
    }
    free(text);
    return explain(status, why);
}

int control_receive(const struct control *control, weft_peer from, int timeout_ms, json_t **message,
                    const char **why)
{
    char first[FRAGMENT_SIZE];
    weft_event event;
    *message = NULL;
    int status = receive(control, from, CHANNEL_FRAGMENTS, timeout_ms, first, &event);
    if (status != WEFT_OK || event.tag > MESSAGE_MAX)
        return explain(status != WEFT_OK ? status : WEFT_ERR_TRUNCATED, why);
    const size_t length = event.tag;
    char *const text = allocate(length + FRAGMENT_SIZE, 1);
    memcpy(text, first, event.length);
    for (size_t got = FRAGMENT_SIZE; got < length && status == WEFT_OK; got += FRAGMENT_SIZE) {
        status = weft_send(control->endpoint, from, CHANNEL_ANSWERS, 0, NULL, 0);
        if (status == WEFT_OK)
            status =
                receive(control, from, CHANNEL_FRAGMENTS, patience_ms(control), text + got, &event);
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
        if (weft_poll(control->endpoint, &event, 1, milliseconds_until(deadline)) <= 0)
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
           weft_probe(control->endpoint, from, CHANNEL_FRAGMENTS, WEFT_ANY_TAG, NULL, PULSE_MS,
                      &event) == 0)
        status = control_feel_pulse(control, from, pulse, why);
    return status == WEFT_OK ? control_receive(control, from, 0, message, why) : status;
}

void control_call(const struct control *control, weft_peer to)
{
    weft_isend(control->endpoint, to, CHANNEL_CALLS, 0, NULL, 0, NULL, NULL);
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
