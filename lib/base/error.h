/* Error messages, and the log. */
#pragma once

#include <weft/provider.h>

#include "base/text.h"

enum { ERROR_TEXT_MAX = 4096 };

/* Sets this thread's last error, which may be one of the arguments. */
PRINTF(1) void error_set(const char *format, ...);

/* Sets it, and evaluates to `status`. A macro, so that the static analyzer sees the value. */
#define FAIL(status, ...) (error_set(__VA_ARGS__), (status))
#define FAIL_MEMORY() FAIL(WEFT_ERR_MEMORY, "out of memory")

/* Returns a copy of the last error, which lasts until this thread's next call of this. */
const char *error_keep(void);

/* Explains the errno of a failed attempt to `verb`, and returns WEFT_ERR_SYSTEM. */
int fail_system(const char *verb, int error);

/* log.c. Writes one line, unless `level` is above the `wanted` one. */
PRINTF(3) void log_line(uint64_t wanted, enum weft_log_level level, const char *format, ...);
__attribute__((format(printf, 3, 0))) void log_list(uint64_t wanted, enum weft_log_level level,
                                                    const char *format, va_list arguments);
