/* Reports a failed check, with the state of the rank's endpoint. */
#include "harness.h"

#include <stdarg.h>

void check_failed(const char *file, int line, const char *format, ...)
{
    char message[4096];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "rank %u: %s:%d: %s\n", me, file, line, message);

    static char state[16384];
    if (ep && weft_describe(ep, state, sizeof state) > 0 && strstr(state, "counter "))
        (void)fputs(strstr(state, "counter "), stderr);
    _exit(1);
}

void check_equal(const char *file, int line, const char *what, int64_t got, int64_t want)
{
    if (got != want)
        check_failed(file, line, "%s is %" PRId64 ", not %" PRId64, what, got, want);
}

void check_order(const char *file, int line, const char *what, int64_t low, int64_t high)
{
    if (low > high)
        check_failed(file, line, "%s is %" PRId64 ", above %" PRId64, what, low, high);
}

void check_text(const char *file, int line, const char *text, const char *part)
{
    if (!strstr(text, part))
        check_failed(file, line, "\"%s\" is missing from: %s", part, text);
}

void check_status(const char *file, int line, const char *what, int got, int want)
{
    if (got != want)
        check_failed(file, line, "%s gave %d (%s), not %d (%s); last error: %s", what, got,
                     weft_strerror(got), want, weft_strerror(want), weft_last_error());
}
