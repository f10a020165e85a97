/* Assertions for ranks. A rank is a process of its own, outside cmocka's reach, so a failed check
 * explains itself on standard error and exits; the driver then fails the test. */
#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stdint.h>

#define FAIL(...) check_failed(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_EQ(got, want) check_equal(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(want))
#define CHECK_LE(low, high) check_order(__FILE__, __LINE__, #low, (int64_t)(low), (int64_t)(high))
#define CHECK_TEXT(text, part) check_text(__FILE__, __LINE__, text, part)
#define CHECK_STATUS(call, want) check_status(__FILE__, __LINE__, #call, call, want)
#define CHECK_OK(call) check_status(__FILE__, __LINE__, #call, call, WEFT_OK)
/* The call fails with `want`, and its explanation holds `part`. */
#define CHECK_ERROR(call, want, part)                                                              \
    (CHECK_STATUS(call, want), CHECK_TEXT(weft_last_error(), part))

_Noreturn void check_failed(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *what, int64_t got, int64_t want);
void check_order(const char *file, int line, const char *what, int64_t low, int64_t high);
void check_text(const char *file, int line, const char *text, const char *part);
void check_status(const char *file, int line, const char *what, int got, int want);

#endif
