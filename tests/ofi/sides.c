/* The stand-in for the core. */
#include "sides.h"

#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include <cmocka.h>

enum { SIDES_MAX = 4, ENDS_MAX = 8, PATIENCE = 30 };

char last_failure[1024];
static struct side sides[SIDES_MAX];
static struct end ends[ENDS_MAX];
static size_t side_count, end_count, allocated;
static const char *chosen_fabric = "";
static time_t deadline;

uint8_t pattern_at(size_t offset)
{
    return (uint8_t)(offset + offset / 251);
}

static const char *setting_text(const struct weft_core *core, const char *name)
{
    (void)core;
    return strcmp(name, "ofi_fabric") == 0 ? chosen_fabric : "";
}

static void log_nothing(const struct weft_core *core, enum weft_log_level level, const char *format,
                        ...)
{
    (void)core, (void)level, (void)format;
}

__attribute__((format(printf, 3, 4))) static int keep_failure(const struct weft_core *core,
                                                              int result, const char *format, ...)
{
    (void)core;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_failure, sizeof last_failure, format, arguments); /* NOLINT: it is started */
    va_end(arguments);
    return result;
}

static void *allocate(const struct weft_core *core, size_t size)
{
    (void)core;
    allocated += size;
    return calloc(1, size);
}

static void release(const struct weft_core *core, void *memory, size_t size)
{
    (void)core;
    allocated -= size;
    free(memory);
}

static void progress_by(const struct weft_core *core, uint64_t time)
{
    (void)core, (void)time;
}

static void on_down(struct weft_link *link, int error)
{
    struct end *const end = link->core;
    assert_false(end->down);
    end->down = true;
    end->error = error;
}

static void on_writable(struct weft_link *link)
{
    ((struct end *)link->core)->blocked = false;
}

static void on_received(struct weft_link *link, const void *bytes, size_t length)
{
    struct end *const end = link->core;
    assert_false(end->down);
    for (size_t i = 0; i < length; i++)
        if (((const uint8_t *)bytes)[i] != pattern_at(end->received++))
            fail_msg("byte %zu of the stream is wrong", end->received - 1);
}

static void on_copied(struct weft_link *link, uint64_t token, int error)
{
    struct end *const end = link->core;
    assert_int_equal(token, end->copies++);
    end->copy_error = error;
}

void use_card(const char *words, const char *fabric)
{
    setenv("EFA_MOCK", words, 1);
    chosen_fabric = fabric;
    deadline = time(NULL) + PATIENCE;
}

struct side *side_open(void)
{
    struct side *const side = &sides[side_count];
    side->core = (struct weft_core){
        .size = sizeof side->core,
        .setting_text = setting_text,
        .log = log_nothing,
        .fail = keep_failure,
        .allocate = allocate,
        .release = release,
        .progress_by = progress_by,
        .link_down = on_down,
        .link_writable = on_writable,
        .received = on_received,
        .copied = on_copied,
    };
    if (weft_provider.open(&side->core, &side->self) != WEFT_OK)
        fail_msg("%s", last_failure);
    side_count++;
    return side;
}

int sides_close(void **state)
{
    (void)state;
    for (; end_count > 0; end_count--)
        if (ends[end_count - 1].link)
            end_disconnect(&ends[end_count - 1], true);
    for (; side_count > 0; side_count--)
        weft_provider.close(sides[side_count - 1].self);
    unsetenv("EFA_MOCK_STUCK");
    return allocated != 0;
}

struct end *link_sides(struct side *one, struct side *other)
{
    const struct weft_route route = {0};
    struct weft_offer offer, answer;
    struct end *const pair = &ends[end_count];
    pair[0] = (struct end){one};
    pair[1] = (struct end){other};
    end_count += 2;
    assert_int_equal(weft_provider.offer(one->self, &route, 0, &pair[0].link, &offer), 0);
    assert_int_equal(weft_provider.answer(other->self, &route, &offer, &pair[1].link, &answer), 0);
    assert_int_equal(weft_provider.confirm(one->self, pair[0].link, &answer), 0);
    pair[0].link->core = &pair[0];
    pair[1].link->core = &pair[1];
    return pair;
}

void end_disconnect(struct end *end, bool abrupt)
{
    weft_provider.disconnect(end->side->self, end->link, abrupt);
    end->link = NULL;
}

void end_send(struct end *end, size_t total)
{
    static uint8_t bytes[40000];
    while (!end->blocked && end->sent < total) {
        const size_t length = MIN(total - end->sent, 1 + end->sent * 7 % sizeof bytes);
        for (size_t i = 0; i < length; i++)
            bytes[i] = pattern_at(end->sent + i);
        const struct iovec parts[] = {
            {bytes, length / 3}, {NULL, 0}, {bytes + length / 3, length - length / 3}};
        const size_t taken = weft_provider.send(end->side->self, end->link, parts, 3, 0);
        end->sent += taken;
        end->blocked = taken < length;
    }
}

void step(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    assert_true(time(NULL) < deadline);
    for (size_t i = 0; i < side_count; i++)
        weft_provider.progress(sides[i].self,
                               (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
    sched_yield();
}
