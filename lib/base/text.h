/* Building messages in a fixed buffer. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/hints.h"

#define PRINTF(position) COLD __attribute__((format(printf, position, (position) + 1)))

/* Like snprintf, `length` goes on counting after the buffer is full. */
struct text {
    char *buffer;
    size_t capacity, length;
};

struct text text_in(char *buffer, size_t capacity);
PRINTF(2) void text_add(struct text *text, const char *format, ...);
__attribute__((format(printf, 2, 0))) void text_add_list(struct text *text, const char *format,
                                                         va_list arguments);

/* A short result by value, for use as an argument: printf("%s", quoted(name).text). */
struct phrase {
    char text[160];
};

/* What does not fit is cut off. */
PRINTF(1) struct phrase phrase_of(const char *format, ...);
/* In quotes, shortened, and with control characters escaped, so that it cannot forge a log line.
 * They hide what shown_text(), shown_word() and shown_name() of secret.h do. */
COLD struct phrase quoted(const char *value);
COLD struct phrase quoted_word(const char *value);
COLD struct phrase quoted_name(const char *value);
struct phrase duration_phrase(uint64_t nanoseconds);
struct phrase errno_phrase(int error);

/* Copies a name that a peer sent, replacing all but visible ASCII. */
void copy_printable(char *to, size_t capacity, const void *from, size_t length);
/* The same, but spaces stay. */
void copy_sentence(char *to, size_t capacity, const void *from, size_t length);
