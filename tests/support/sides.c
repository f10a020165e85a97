/* The stand-in for the core. */
#include "sides.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include <cmocka.h>

enum { SIDES_MAX = 10, ENDS_MAX = 128, PATIENCE_S = 90 };

char last_failure[1024], last_warning[1024];
static struct {
    const char *setting;
    uint64_t number;
} numbers[8];
static size_t number_count;
static struct side sides[SIDES_MAX];
static struct end ends[ENDS_MAX];
static size_t side_count, end_count, allocated;
static double deadline;

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

size_t pinned_kib(void)
{
    char line[256];
    size_t size = 0;
    FILE *const file = fopen("/proc/self/status", "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "VmPin:", 6) == 0)
            size = strtoul(line + 6, NULL, 10);
    assert_true(file && fclose(file) == 0);
    return size;
}

uint8_t pattern_at(size_t offset)
{
    return (uint8_t)(offset + offset / 251);
}

static const char *setting_text(const struct weft_core *core, const char *name)
{
    const struct side *const side = (const struct side *)core;
    return strcmp(name, side->setting) == 0 ? side->value : "";
}

void sides_set(const char *setting, uint64_t number)
{
    assert_true(number_count < sizeof numbers / sizeof *numbers);
    numbers[number_count].setting = setting;
    numbers[number_count++].number = number;
}

static uint64_t setting_number(const struct weft_core *core, const char *name)
{
    (void)core;
    for (size_t i = number_count; i-- > 0;)
        if (strcmp(name, numbers[i].setting) == 0)
            return numbers[i].number;
    return UINT64_MAX;
}

__attribute__((format(printf, 3, 4))) static void
keep_warning(const struct weft_core *core, enum weft_log_level level, const char *format, ...)
{
    (void)core;
    va_list arguments;
    va_start(arguments, format);
    if (level == WEFT_LOG_WARN)
        vsnprintf(last_warning, sizeof last_warning, format, arguments); /* NOLINT: it is started */
    va_end(arguments);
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

struct side *side_open(const char *setting, const char *value)
{
    assert_true(side_count < SIDES_MAX);
    struct side *const side = &sides[side_count];
    deadline = seconds_now() + PATIENCE_S;
    *side = (struct side){.setting = setting, .value = value};
    side->core = (struct weft_core){
        .registrations = &side->registrations,
        .struct_size = sizeof side->core,
        .setting_text = setting_text,
        .setting_number = setting_number,
        .log = keep_warning,
        .fail = keep_failure,
        .allocate = allocate,
        .release = release,
        .progress_by = progress_by,
        .link_down = on_down,
        .link_writable = on_writable,
        .received = on_received,
        .copied = on_copied,
    };
    static uint64_t opened;
    opened++;
    memcpy(side->core.guid, &opened, sizeof opened);
    if (weft_provider.open(&side->core, &side->self) != WEFT_OK)
        fail_msg("%s", last_failure);
    side_count++;
    return side;
}

void side_close(struct side *side)
{
    for (struct end *end = ends; end < ends + end_count; end++)
        if (end->side == side && end->link)
            end_disconnect(end, true);
    if (side->self)
        weft_provider.close(side->self);
    side->self = NULL;
    side->stopped = true;
}

int sides_close(void **state)
{
    (void)state;
    while (side_count > 0)
        side_close(&sides[--side_count]);
    end_count = number_count = 0;
    *last_warning = '\0';
    return allocated != 0;
}

struct end *end_adopt(struct side *side, struct weft_link *link)
{
    assert_true(end_count < ENDS_MAX);
    ends[end_count] = (struct end){side, link};
    link->core = &ends[end_count];
    return &ends[end_count++];
}

struct weft_route route_to(const struct side *side)
{
    struct weft_route route = {0};
    memcpy(route.guid, side->core.guid, sizeof route.guid);
    return route;
}

struct end *link_sides(struct side *one, struct side *other)
{
    const struct weft_route there = route_to(other), back = route_to(one);
    struct weft_offer offer, answer;
    struct weft_link *near, *far;
    assert_int_equal(weft_provider.offer(one->self, &there, 0, &near, &offer), 0);
    struct end *const pair = end_adopt(one, near);
    assert_int_equal(weft_provider.answer(other->self, &back, &offer, &far, &answer), 0);
    end_adopt(other, far);
    assert_int_equal(weft_provider.confirm(one->self, near, &answer), 0);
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
        /* The shortest go in one part, as the core's small frames do. */
        const struct iovec parts[] = {
            {bytes, length - length / 3}, {NULL, 0}, {bytes + length - length / 3, length / 3}};
        const size_t taken =
            weft_provider.send(end->side->self, end->link, parts, length < 3 ? 1 : 3, 0);
        end->sent += taken;
        end->blocked = taken < length;
    }
}

void end_carry(struct end *from, const struct end *to, size_t total)
{
    for (; to->received < total; step())
        end_send(from, total);
}

int end_copy(struct end *end, void *local, const struct weft_exposure *target, bool write,
             size_t offset, size_t length)
{
    const struct weft_copy copy = {local,  length,     write, target->key, target->key_length,
                                   offset, end->copies};
    const int error = -weft_provider.copy(end->side->self, end->link, &copy);
    while (!error && end->copies == copy.token && !end->down)
        step();
    return error ? error : end->down ? end->error : end->copy_error;
}

void step(void)
{
    struct pollfd watched[SIDES_MAX];
    nfds_t count = 0;
    bool idle = true;
    const double now = seconds_now();
    assert_true(now < deadline);
    for (const struct side *side = sides; side < sides + side_count; side++) {
        if (side->stopped)
            continue;
        idle &= !weft_provider.progress(side->self, (uint64_t)(now * 1e9)) &&
                weft_provider.arm(side->self);
        watched[count++] = (struct pollfd){weft_provider.descriptor(side->self), POLLIN, 0};
    }
    if (idle)
        poll(watched, count, 1);
}
