/* A core that only records. */
#include "mock.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "verbs.h"

struct side sides[3];
static uint64_t deadline;

static const char *setting_text(const struct weft_core *core, const char *name)
{
    assert_string_equal(name, "verbs_device");
    return ((const struct side *)core)->device;
}

static uint64_t setting_number(const struct weft_core *core, const char *name)
{
    (void)core, (void)name;
    return UNSET;
}

__attribute__((format(printf, 3, 4))) static int explain(const struct weft_core *core, int result,
                                                         const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(((struct side *)core)->why, sizeof sides->why, format, arguments);
    va_end(arguments);
    return result;
}

static void *allocate(const struct weft_core *core, size_t size)
{
    ((struct side *)core)->memory += size;
    return calloc(1, size);
}

static void release(const struct weft_core *core, void *memory, size_t size)
{
    ((struct side *)core)->memory -= size;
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

uint8_t byte_at(size_t position)
{
    return (uint8_t)(position ^ position >> 8 ^ position >> 16);
}

static void on_received(struct weft_link *link, const void *bytes, size_t length)
{
    struct end *const end = link->core;
    for (const uint8_t *at = bytes; length-- > 0; at++)
        if (*at != byte_at(end->received++))
            fail_msg("byte %zu is wrong", end->received - 1);
}

static void on_copied(struct weft_link *link, uint64_t token, int error)
{
    struct end *const end = link->core;
    assert_int_equal(token, end->copies++);
    end->copy_error = error;
}

void sides_open(void)
{
    deadline = clock_now() + 60000 * MILLISECOND;
    for (struct side *side = sides; side < sides + 3; side++) {
        *side = (struct side){.device = side == sides ? "rxe0" : "none, rxe[1]"};
        side->core = (struct weft_core){
            .setting_text = setting_text,
            .setting_number = setting_number,
            .fail = explain,
            .allocate = allocate,
            .release = release,
            .progress_by = progress_by,
            .link_down = on_down,
            .link_writable = on_writable,
            .received = on_received,
            .copied = on_copied,
        };
        if (weft_provider.open(&side->core, &side->self) != WEFT_OK)
            fail_msg("%s", side->why);
    }
}

void hang_up(struct end *end, bool abrupt)
{
    if (end->link)
        weft_provider.disconnect(end->side->self, end->link, abrupt);
    end->link = NULL;
}

void sides_close(void)
{
    for (struct side *side = sides; side < sides + 3; side++) {
        for (size_t i = 0; i < side->end_count; i++)
            hang_up(&side->ends[i], true);
        weft_provider.close(side->self);
        assert_int_equal(side->memory, 0);
    }
}

struct end *join(struct side *from, struct side *to, struct end **other)
{
    const struct weft_route route = {0};
    struct weft_offer offer, answer;
    struct end *const near = &from->ends[from->end_count++], *const far =
                                                                 &to->ends[to->end_count++];
    if (weft_provider.offer(from->self, &route, 0, &near->link, &offer) ||
        weft_provider.answer(to->self, &route, &offer, &far->link, &answer) ||
        weft_provider.confirm(from->self, near->link, &answer))
        fail_msg("%s %s", from->why, to->why);
    near->side = from;
    far->side = to;
    near->link->core = near;
    far->link->core = far;
    *other = far;
    return near;
}

void feed(struct end *end, size_t total)
{
    static uint8_t bytes[100000];
    const size_t length = MIN(total - end->sent, sizeof bytes);
    if (end->blocked || length == 0)
        return;
    for (size_t i = 0; i < length; i++)
        bytes[i] = byte_at(end->sent + i);
    const struct iovec parts[] = {{bytes, length - length / 3},
                                  {bytes + length - length / 3, length / 3}};
    const size_t taken =
        weft_provider.send(end->side->self, end->link, parts, length < 3 ? 1 : 2, 0);
    end->sent += taken;
    end->blocked = taken < length;
}

void turn(void)
{
    struct pollfd watched[3];
    nfds_t count = 0;
    bool idle = true;
    assert_true(clock_now() < deadline);
    for (const struct side *side = sides; side < sides + 3; side++) {
        if (side->stopped)
            continue;
        idle &= !weft_provider.progress(side->self, clock_now()) && weft_provider.arm(side->self);
        watched[count++] = (struct pollfd){weft_provider.descriptor(side->self), POLLIN, 0};
    }
    if (idle)
        poll(watched, count, 20);
}
