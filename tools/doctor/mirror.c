/* Serving the requests of --certify. What fails here shows at the other end, as silence. */
#include "mirror.h"

#include <stdlib.h>
#include <string.h>

#include "base/list.h"

struct mirror {
    uint8_t *region; /* NULL until its key is asked for */
    weft_key key;
    struct list reflections;
};

struct reflection {
    struct list node;
    uint8_t bytes[];
};

static void post_receive(weft_endpoint *endpoint, struct mirror *mirror, const weft_event *request)
{
    const size_t capacity = request->value >> 8;
    if (capacity > MIRROR_SIZE)
        return;
    struct reflection *const reflection = allocate(1, sizeof *reflection + capacity);
    list_append(&mirror->reflections, &reflection->node);
    weft_irecv(endpoint, request->peer, (uint8_t)request->value, WEFT_ANY_TAG, reflection->bytes,
               capacity, NULL, reflection);
}

static void on_request(weft_endpoint *endpoint, const weft_event *request, const void *data)
{
    struct mirror *const mirror = request->context;
    struct iovec answer = {NULL, 0};
    weft_options options = WEFT_OPTIONS_INIT;
    options.flags = WEFT_QUIET | WEFT_IMMEDIATE;
    options.immediate = request->value;
    if (!mirror->region) {
        mirror->region = allocate(MIRROR_SIZE, 1);
        weft_register(endpoint, mirror->region, MIRROR_SIZE, WEFT_ACCESS_ALL, NULL, &mirror->key);
    }
    if (request->tag == REQUEST_KEY)
        options.immediate = mirror->key;
    else if (request->tag == REQUEST_ECHO)
        answer = (struct iovec){(void *)data, request->length};
    else if (request->tag == REQUEST_LOAD && request->value <= MIRROR_SIZE)
        answer = (struct iovec){mirror->region, request->value};
    else if (request->tag == REQUEST_STORE && request->length <= MIRROR_SIZE)
        memcpy(mirror->region, data, request->length);
    else if (request->tag == REQUEST_REFLECT)
        post_receive(endpoint, mirror, request);
    weft_send_active(endpoint, request->peer, CHANNEL_REQUESTS, request->tag, &answer, 1, &options,
                     NULL);
}

struct mirror *mirror_open(weft_endpoint *endpoint)
{
    struct mirror *const mirror = allocate(1, sizeof *mirror);
    list_init(&mirror->reflections);
    weft_set_handler(endpoint, CHANNEL_REQUESTS, on_request, mirror);
    return mirror;
}

void mirror_take_event(weft_endpoint *endpoint, const weft_event *event)
{
    struct reflection *const reflection = event->context;
    weft_options options = WEFT_OPTIONS_INIT;
    options.flags = event->flags & WEFT_IMMEDIATE;
    options.immediate = event->value;
    if (!reflection ||
        (event->kind == WEFT_EVENT_RECV && event->status == WEFT_OK &&
         weft_isend(endpoint, event->peer, event->channel, event->tag, reflection->bytes,
                    event->length, &options, reflection) == WEFT_OK))
        return;
    list_remove(&reflection->node);
    free(reflection);
}

void mirror_close(struct mirror *mirror)
{
    if (!mirror)
        return;
    LIST_EACH(node, &mirror->reflections)
    free(CONTAINER_OF(node, struct reflection, node));
    free(mirror->region);
    free(mirror);
}
