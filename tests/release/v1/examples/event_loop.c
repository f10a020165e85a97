/* weft inside a program's own libevent loop: at each tick of a timer, every rank sends the next
 * rank a number, and adds up those that arrive.
 *   cc event_loop.c -o event_loop $(pkg-config --cflags --libs weft libevent_core)
 *   weft run -n 3 ./event_loop */
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { CHANNEL = 0, TAG = 1, TICKS = 5 };

static weft_endpoint *endpoint;
static weft_job job = WEFT_JOB_INIT;
static struct event_base *loop;
static uint32_t outbox[TICKS], inbox[TICKS]; /* each is weft's until its event comes */
static unsigned ticks, completed, sum;

static int check(int status)
{
    if (status < 0) {
        fprintf(stderr, "event_loop: %s\n", weft_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

static void on_tick(evutil_socket_t descriptor, short what, void *argument)
{
    (void)descriptor, (void)what, (void)argument;
    if (ticks == TICKS)
        return;
    uint32_t *const out = &outbox[ticks], *const in = &inbox[ticks];
    *out = 100 * job.rank + ++ticks;
    check(weft_irecv(endpoint, (job.rank + job.size - 1) % job.size, CHANNEL, TAG, in, sizeof *in,
                     NULL, in));
    check(
        weft_isend(endpoint, (job.rank + 1) % job.size, CHANNEL, TAG, out, sizeof *out, NULL, out));
}

/* Poll without waiting, until nothing is left. */
static void on_weft(evutil_socket_t descriptor, short what, void *argument)
{
    (void)descriptor, (void)what, (void)argument;
    for (weft_event event; check(weft_poll(endpoint, &event, 1, 0)) > 0;) {
        check(event.status);
        if (event.kind == WEFT_EVENT_RECV)
            sum += *(const uint32_t *)event.context;
        completed += event.kind == WEFT_EVENT_RECV || event.kind == WEFT_EVENT_SEND;
    }
    if (completed == 2 * TICKS)
        event_base_loopbreak(loop);
}

int main(void)
{
    check(weft_open(NULL, &endpoint));
    check(weft_join(endpoint, &job));

    loop = event_base_new();
    struct event *const timer = event_new(loop, -1, EV_PERSIST, on_tick, NULL);
    struct event *const work =
        event_new(loop, check(weft_descriptor(endpoint)), EV_READ | EV_PERSIST, on_weft, NULL);
    event_add(timer, &(struct timeval){.tv_usec = 10000});
    event_add(work, NULL);
    event_base_dispatch(loop);
    printf("rank %u summed %u\n", job.rank, sum);

    event_free(timer);
    event_free(work); /* before its descriptor closes */
    event_base_free(loop);
    check(weft_close(endpoint));
    return 0;
}
