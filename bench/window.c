/* Sends, receives and checks messages a window at a time. */
#include "bench.h"

enum { TAG_PING, TAG_STREAM, TAG_WINDOW_DONE };

struct window window_new(const struct bench *bench, weft_peer peer, size_t count, size_t size)
{
    return (struct window){bench_allocate_pages(bench, count * size), count, size, peer};
}

void window_start_sends(const struct bench *bench, struct window *window, enum payload_check check)
{
    const struct window now = *window;
    for (size_t i = 0; i < now.count; i++) {
        uint8_t *message = now.buffer + i * now.size;
        payload_write(check, message, now.size, now.number + i);
        bench_start_send(bench, now.peer, TAG_STREAM, message, now.size);
    }
    window->number++;
}

void window_start_receives(const struct bench *bench, const struct window *window)
{
    for (size_t i = 0; i < window->count; i++)
        bench_start_receive(bench, window->peer, TAG_STREAM, window->buffer + i * window->size,
                            window->size);
}

void window_check(const struct bench *bench, struct window *window, enum payload_check check)
{
    for (size_t i = 0; i < window->count; i++) {
        const uint8_t *message = window->buffer + i * window->size;
        bench_expect(bench, payload_matches(check, message, window->size, window->number + i),
                     "a stream");
    }
    window->number++;
}

void window_acknowledge(const struct bench *bench, const struct window *window)
{
    bench_send(bench, window->peer, DATA_CHANNEL, TAG_WINDOW_DONE, NULL, 0);
}

void window_await_acknowledgement(const struct bench *bench, const struct window *window)
{
    bench_receive(bench, window->peer, DATA_CHANNEL, TAG_WINDOW_DONE, NULL, 0);
}

void send_windows(const struct bench *bench, void *state, uint64_t repeats,
                  enum payload_check check)
{
    struct window *window = state;
    while (repeats--) {
        window_start_sends(bench, window, check);
        bench_await(bench, window->count, window->size);
        window_await_acknowledgement(bench, window);
    }
}

void receive_windows(const struct bench *bench, void *state, uint64_t repeats,
                     enum payload_check check)
{
    struct window *window = state;
    while (repeats--) {
        window_start_receives(bench, window);
        bench_await(bench, window->count, window->size);
        window_check(bench, window, check);
        window_acknowledge(bench, window);
    }
}

/* The reply differs from the request, so a receive that wrote nothing is noticed. */
void round_trips(const struct bench *bench, void *state, uint64_t repeats, enum payload_check check)
{
    struct window *one = state;
    for (uint64_t leg = 0; leg < 2 * repeats; leg++) {
        const uint64_t seed = one->number++;
        if (bench->rank == leg % 2) {
            payload_write(check, one->buffer, one->size, seed);
            bench_send(bench, one->peer, DATA_CHANNEL, TAG_PING, one->buffer, one->size);
        } else {
            bench_receive(bench, one->peer, DATA_CHANNEL, TAG_PING, one->buffer, one->size);
            bench_expect(bench, payload_matches(check, one->buffer, one->size, seed),
                         "a ping-pong");
        }
    }
}
