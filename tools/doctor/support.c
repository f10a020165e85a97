/* Memory, text, JSON and time, as all of the doctor uses them. */
#include "support.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../command.h"

static json_t *phrases;

static _Noreturn void out_of_memory(void)
{
    fputs("weft doctor: out of memory\n", stderr);
    _Exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size)
{
    void *const memory = calloc(count ? count : 1, size);
    if (!memory)
        out_of_memory();
    return memory;
}

static void *allocate_for_json(size_t size)
{
    return allocate(size, 1);
}

void support_begin(void)
{
    json_set_alloc_funcs(allocate_for_json, free);
    phrases = json_array();
}

void support_end(void)
{
    json_decref(phrases);
}

const char *phrase(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        out_of_memory();
    for (char *at = text; *at; at++)
        if (*at != '\n' && !isprint((unsigned char)*at))
            *at = '?';
    json_t *const kept = json_string(text);
    free(text);
    json_array_append_new(phrases, kept);
    return json_string_value(kept);
}

const char *text_at(const json_t *object, const char *name)
{
    const char *const text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

json_int_t number_at(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

bool is_set(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

double now(void)
{
    return (double)running_time() / SECOND;
}

int milliseconds_until(double deadline)
{
    const double left = deadline - now();
    return left > 0 ? (int)MIN(left * 1000 + 1, (double)RUNNING_TICK / MILLISECOND) : 0;
}
