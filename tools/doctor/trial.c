/* Starting a trial's operations, waiting for them, and comparing bytes. */
#include "trial.h"

#include <stdlib.h>
#include <string.h>

void require(struct trial *trial, bool holds, const char *what)
{
    if (!holds && !trial->error)
        trial->error = phrase("%s", what);
}

void started(struct trial *trial, int status)
{
    require(trial, status >= 0, weft_last_error());
    trial->awaited++;
}

static void on_answer(weft_endpoint *endpoint, const weft_event *answer, const void *data)
{
    (void)endpoint;
    struct trial *const trial = answer->context;
    require(trial, trial->awaited > 0 && answer->length <= MIRROR_SIZE,
            "an active message came that was never sent.");
    if (trial->error)
        return;
    memcpy(trial->in, data, answer->length);
    trial->answer = *answer;
    trial->received += answer->length;
    trial->awaited--;
}

static void take_event(struct trial *trial, const weft_event *event)
{
    require(trial, event->status >= 0 || event->status == WEFT_ERR_TRUNCATED, weft_last_error());
    if (event->kind == WEFT_EVENT_PEER_JOINED)
        return;
    if (event->context)
        *(weft_event *)event->context = *event;
    if (event->kind == WEFT_EVENT_SEND || event->kind == WEFT_EVENT_PUT)
        trial->sent += event->length;
    else if (event->kind == WEFT_EVENT_RECV || event->kind == WEFT_EVENT_GET)
        trial->received += event->length;
    trial->awaited--;
}

void finish(struct trial *trial)
{
    const double deadline = now() + trial->patience;
    while (trial->awaited > 0 && !trial->error) {
        weft_event event;
        const int timeout_ms = milliseconds_until(deadline);
        if (weft_poll(trial->endpoint, &event, 1, timeout_ms) > 0)
            take_event(trial, &event);
        require(trial, trial->awaited == 0 || timeout_ms > 0, NO_ANSWER ".");
    }
}

void ask_mirror(struct trial *trial, enum request request, uint64_t immediate, size_t length)
{
    weft_options options = WEFT_OPTIONS_INIT;
    options.flags = WEFT_IMMEDIATE;
    options.immediate = immediate;
    START(trial, weft_send_active(trial->endpoint, trial->peer, CHANNEL_REQUESTS, request,
                                  &(struct iovec){trial->out, length}, 1, &options, NULL));
    trial->awaited++;
    finish(trial);
    require(trial, trial->answer.tag == request, "an active message came with another tag.");
}

void fill(struct trial *trial, size_t length)
{
    for (size_t i = 0; i < length && !trial->error; i++) {
        trial->seed = trial->seed * 6364136223846793005U + 1442695040888963407U;
        trial->out[i] = (uint8_t)(trial->seed >> 56);
    }
}

void compare(struct trial *trial, const uint8_t *got, const uint8_t *wanted, size_t length)
{
    size_t at = 0;
    if (trial->error || memcmp(got, wanted, length) == 0)
        return;
    while (at + 1 < length && got[at] == wanted[at])
        at++;
    trial->error =
        phrase("byte %zu of %zu is 0x%02x, and should be 0x%02x.", at, length, got[at], wanted[at]);
}

struct trial *trial_open(const char *settings, const char *provider, const char *address,
                         double timeout)
{
    struct trial *const trial = allocate(1, sizeof *trial);
    trial->provider = phrase("%s", provider);
    /* Longer than connect_timeout, since the library's own error says more. */
    trial->patience = 6 * timeout;
    const char *const all = phrase("%s listen=off advertise= providers=%s %s", settings, provider,
                                   same(provider, "relay") ? "" : "gateway=");
    const bool opened =
        weft_open(all, &trial->endpoint) == WEFT_OK &&
        weft_set_handler(trial->endpoint, CHANNEL_REQUESTS, on_answer, trial) == WEFT_OK &&
        weft_peer_add(trial->endpoint, address, &trial->peer) == WEFT_OK;
    require(trial, opened, weft_last_error());
    return trial;
}

void trial_close(struct trial *trial)
{
    if (trial)
        weft_close(trial->endpoint);
    free(trial);
}
