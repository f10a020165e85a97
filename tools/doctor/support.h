/* Memory, text, JSON and time, as all of the doctor uses them. */
#ifndef DOCTOR_SUPPORT_H
#define DOCTOR_SUPPORT_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

/* Between these two, running out of memory ends the process, also within jansson. */
void support_begin(void);
void support_end(void);

/* Zeroed, and the caller's to free. */
void *allocate(size_t count, size_t size);

/* Text that is safe in JSON and on a terminal, and lasts until support_end(). Main thread only. */
const char *phrase(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These give "" and 0 for what is missing. */
const char *text_at(const json_t *object, const char *name);
json_int_t number_at(const json_t *object, const char *name);
bool is_set(const json_t *object, const char *name);

#define EACH(item, array)                                                                          \
    for (size_t item##_index = 0; ((item) = json_array_get(array, item##_index)); item##_index++)

bool same(const char *a, const char *b);
bool starts_with(const char *text, const char *start);

/* In seconds, without the time during which this process was stopped. Main thread only. */
double now(void);
/* How long to sleep, which may be less than is left. It is 0 only once the deadline has passed. */
int milliseconds_until(double deadline);

#endif
