/* Passes the core's services on to the TCP provider that the relay keeps for its trunks. */
#include <stdarg.h>
#include <stdio.h>

#include "relay.h"

enum { LINE_SIZE = 512 };

static const struct weft_core *real(const struct weft_core *for_tcp)
{
    return ((const struct relay *)for_tcp)->core;
}

static const char *setting_text(const struct weft_core *core, const char *name)
{
    return real(core)->setting_text(real(core), name);
}

static uint64_t setting_number(const struct weft_core *core, const char *name)
{
    return real(core)->setting_number(real(core), name);
}

__attribute__((format(printf, 3, 4))) static void
log_line(const struct weft_core *core, enum weft_log_level level, const char *format, ...)
{
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    real(core)->log(real(core), level, "%s", line);
}

__attribute__((format(printf, 3, 4))) static int fail(const struct weft_core *core, int result,
                                                      const char *format, ...)
{
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return real(core)->fail(real(core), result, "%s", line);
}

static void *allocate(const struct weft_core *core, size_t size)
{
    return real(core)->allocate(real(core), size);
}

static void release(const struct weft_core *core, void *memory, size_t size)
{
    real(core)->release(real(core), memory, size);
}

static void progress_by(const struct weft_core *core, uint64_t time)
{
    real(core)->progress_by(real(core), time);
}

void services_init(struct relay *relay)
{
    relay->for_tcp = (struct weft_core){
        .struct_size = sizeof relay->for_tcp,
        .setting_text = setting_text,
        .setting_number = setting_number,
        .log = log_line,
        .fail = fail,
        .allocate = allocate,
        .release = release,
        .progress_by = progress_by,
    };
    trunk_offer_calls(&relay->for_tcp);
}
