/* The far end of --certify. It judges nothing: it sends back what it gets, and lets its CPU read
 * and write a region, so that puts and gets are each checked without the other. */
#ifndef DOCTOR_MIRROR_H
#define DOCTOR_MIRROR_H

#include "probe.h"

enum {
    CHANNEL_REQUESTS = PROBE_CHANNELS, /* active; the tag is a request, and so is the answer's */
    CHANNEL_MESSAGES,                  /* tagged, in both directions */
    CHANNEL_MESSAGES_TOO,
};
enum { MIRROR_SIZE = (4 << 20) + 64 };

enum request {
    REQUEST_KEY,     /* answered with the region's key as the immediate data */
    REQUEST_ECHO,    /* answered with the same data and immediate data */
    REQUEST_LOAD,    /* answered with as many of the region's first bytes as the immediate says */
    REQUEST_STORE,   /* copies the data to the region's start, and is answered with nothing */
    REQUEST_REFLECT, /* posts a receive, whose message is sent back, and is answered with nothing */
};

/* Of REQUEST_REFLECT: the receive's capacity and channel. */
static inline uint64_t reflect_immediate(size_t capacity, uint32_t channel)
{
    return (uint64_t)capacity << 8 | channel;
}

struct mirror;
struct mirror *mirror_open(weft_endpoint *endpoint);
/* For every event of the endpoint, on the thread that runs its handlers. */
void mirror_take_event(weft_endpoint *endpoint, const weft_event *event);
/* After the endpoint has closed. */
void mirror_close(struct mirror *mirror);

#endif
