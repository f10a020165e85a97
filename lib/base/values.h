/* Values as people type them: numbers with units, switches, port ranges and lists. */
#pragma once

#include <stdbool.h>

#include "base/text.h"

#define SPACES " \t\r\n"
#define UNSET UINT64_MAX

enum value_type {
    VALUE_TEXT,   /* const char * */
    VALUE_SECRET, /* likewise */
    VALUE_PORTS,  /* struct port_range */
    VALUE_SWITCH, /* uint64_t, like all below */
    VALUE_LEVEL,
    VALUE_ENCRYPTION,
    VALUE_COUNT, /* UNSET if empty */
    VALUE_BYTES,
    VALUE_DURATION,
    VALUE_SHORT_TIME, /* a duration that needs its unit, because seconds would be a wrong default */
};

enum encryption_setting { ENCRYPTION_OFF = 0, ENCRYPTION_ON = 1, ENCRYPTION_ALL = 2 };

struct port_range {
    uint16_t first, last; /* 0 for any */
};

static inline bool value_is_number(enum value_type type)
{
    return type >= VALUE_SWITCH;
}

/* On failure `advice` gets the rest of a sentence that began with the value. */
bool value_parse(enum value_type type, const char *typed, uint64_t least, uint64_t most,
                 void *result, struct text *advice);

void trim_spaces(const char **text, size_t *length);

/* Takes the next item of a list that commas or spaces separate. One too long is cut short. */
bool next_item(const char **list, char *item, size_t capacity);
