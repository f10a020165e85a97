/* The FIFO and a ring between threads. They share one mapping here, so ThreadSanitizer can check
 * the orders of their atomics, by C11's rules rather than this processor's. */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "segment.h"

#include <cmocka.h>

enum { SENDERS = 3, STREAM = 4 << 20, PERIOD = 251 };

static struct segment segment;
static uint8_t pattern[PERIOD + 2 * FRAGMENT_MAX];

static const uint8_t *stream_at(uint32_t slot, size_t offset)
{
    return pattern + (offset + slot) % PERIOD;
}

/* Mostly short, and now and then longer than a fragment. */
static size_t length_at(size_t offset, uint32_t turn)
{
    const size_t length = 1 + turn * 2654435761U % (turn % 64 ? 120 : 2 * FRAGMENT_MAX);
    return length < STREAM - offset ? length : STREAM - offset;
}

static void *fill_fifo(void *argument)
{
    const uint32_t slot = *(const uint32_t *)argument;
    uint32_t hint = 0, turn = 0;
    for (size_t sent = 0; sent < STREAM;) {
        const size_t wanted = length_at(sent, turn++);
        const uint32_t length = wanted < CELL_BYTES ? (uint32_t)wanted : CELL_BYTES;
        struct cell *const cell = fifo_claim(&segment.fifo, slot, &hint);
        if (!cell) {
            sched_yield();
            continue;
        }
        memcpy(cell->bytes, stream_at(slot, sent), length);
        fifo_push(&segment.fifo, cell, (uint32_t)sent, (struct fragment){.length = length});
        sent += length;
    }
    return NULL;
}

/* A message is labelled and tagged by where it lies in the stream, and comes in two parts. */
static size_t write_message(struct ring_end *writer, size_t sent, size_t length)
{
    const struct iovec parts[] = {{(void *)stream_at(0, sent), length / 3},
                                  {(void *)stream_at(0, sent + length / 3), SIZE_MAX}};
    if (!ring_fits(writer, length) && !ring_make_room(writer, length, &(uint32_t){0}))
        return 0;
    ring_put(writer, (uint32_t)sent + 1, sent, parts, length);
    return length;
}

static void *fill_ring(void *argument)
{
    struct ring_end writer = {.ring = argument};
    for (size_t sent = 0, taken, turn = 0; sent < STREAM; sent += taken, turn++) {
        const size_t length = length_at(sent, (uint32_t)turn);
        taken = turn % 3 ? write_message(&writer, sent, length)
                         : ring_write(&writer, stream_at(0, sent), length);
        if (taken == 0)
            sched_yield();
    }
    return NULL;
}

static void consume(struct ring_end *reader, const struct fragment *fragment)
{
    reader->position += ring_footprint(fragment->length);
    if (ring_owes_room(reader))
        ring_publish(reader);
}

static size_t check_cell(uint32_t index, size_t received[])
{
    const struct cell *const cell = &segment.fifo.cells[index];
    const uint32_t slot = atomic_load_explicit(&segment.fifo.owners[index], memory_order_relaxed);
    const uint32_t length = atomic_load_explicit(&cell->length, memory_order_relaxed);
    assert_in_range(slot, 1, SENDERS);
    assert_int_equal(atomic_load_explicit(&cell->after, memory_order_relaxed), received[slot]);
    assert_memory_equal(cell->bytes, stream_at(slot, received[slot]), length);
    received[slot] += length;
    fifo_release(&segment.fifo, index);
    return length;
}

static void the_fifo_keeps_each_senders_order(void **state)
{
    (void)state;
    static uint32_t slots[SENDERS] = {1, 2, 3};
    pthread_t threads[SENDERS];
    size_t received[1 + SENDERS] = {0};
    for (size_t i = 0; i < SENDERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fill_fifo, &slots[i]), 0);
    for (size_t total = 0; total < (size_t)SENDERS * STREAM;) {
        uint32_t indices[CELLS];
        int count = fifo_take(&segment.fifo, indices);
        assert_in_range(count, 0, CELLS);
        if (count == 0)
            sched_yield();
        while (count-- > 0)
            total += check_cell(indices[count], received);
    }
    for (size_t i = 0; i < SENDERS; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < CELLS; i++)
        assert_int_equal(segment.fifo.owners[i], 0);
}

static void a_ring_carries_bytes_and_messages_in_order(void **state)
{
    (void)state;
    struct ring_end reader = {.ring = &segment.rings[0]};
    struct fragment fragment;
    size_t messages = 0, paddings = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fill_ring, reader.ring), 0);
    for (size_t received = 0; received < STREAM;) {
        if (!ring_peek(&reader, &fragment)) {
            sched_yield();
            continue;
        }
        assert_true(ring_holds(&reader, fragment.length));
        if (fragment.label == LABEL_PADDING) {
            paddings++;
        } else {
            assert_true(fragment.label == LABEL_STREAM ||
                        (fragment.label == received + 1 && fragment.tag == received));
            assert_memory_equal(fragment.data, stream_at(0, received), fragment.length);
            messages += fragment.label != LABEL_STREAM;
            received += fragment.length;
        }
        consume(&reader, &fragment);
    }
    pthread_join(thread, NULL);
    assert_false(ring_peek(&reader, &fragment));
    assert_true(messages > 0 && paddings > 0);
}

static void old_data_never_passes_for_a_header(void **state)
{
    (void)state;
    struct ring_end writer = {.ring = &segment.rings[1]}, reader = writer;
    struct fragment fragment;
    uint64_t forged[LINE / sizeof(uint64_t)] = {0};
    uint64_t *const second_line = &forged[(LINE - RING_HEADER) / sizeof *forged];
    *second_line = ring_stamp(RING_SIZE + LINE);
    for (size_t length = sizeof forged; reader.position <= RING_SIZE; length = 1) {
        assert_int_equal(ring_write(&writer, forged, length), length);
        assert_true(ring_peek(&reader, &fragment));
        assert_int_equal(fragment.length, length);
        consume(&reader, &fragment);
        if (reader.position <= RING_SIZE)
            assert_int_equal(*ring_header(reader.ring, LINE), *second_line);
        assert_false(ring_peek(&reader, &fragment));
    }
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fifo_keeps_each_senders_order),
        cmocka_unit_test(a_ring_carries_bytes_and_messages_in_order),
        cmocka_unit_test(old_data_never_passes_for_a_header),
    };
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)(i % PERIOD);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
