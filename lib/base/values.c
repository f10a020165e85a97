/* Values as people type them. */
#include "base/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/secret.h"

struct word {
    const char *name;
    uint64_t value;
};

static const struct word switches[] = {{"on", 1}, {"off", 0},  {"1", 1},     {"0", 0}, {"yes", 1},
                                       {"no", 0}, {"true", 1}, {"false", 0}, {NULL, 0}};
static const struct word levels[] = {{"off", 0},  {"warn", 1},  {"warning", 1},
                                     {"info", 2}, {"debug", 3}, {NULL, 0}};
static const struct word encryptions[] = {{"all", ENCRYPTION_ALL}, {NULL, 0}};
static const struct word no_units[] = {{"", 1}, {NULL, 0}};
static const struct word byte_units[] = {{"", 1},         {"b", 1},         {"k", 1 << 10},
                                         {"kb", 1 << 10}, {"kib", 1 << 10}, {"m", 1 << 20},
                                         {"mb", 1 << 20}, {"mib", 1 << 20}, {"g", 1 << 30},
                                         {"gb", 1 << 30}, {"gib", 1 << 30}, {NULL, 0}};
static const struct word time_units[] = {
    {"", SECOND},       {"us", MICROSECOND},  {"ms", MILLISECOND},  {"s", SECOND},
    {"m", 60 * SECOND}, {"min", 60 * SECOND}, {"h", 3600 * SECOND}, {NULL, 0}};

static bool parse_word(const char *typed, const struct word *words, uint64_t *value)
{
    while (words->name && strcasecmp(words->name, typed) != 0)
        words++;
    *value = words->value;
    return words->name != NULL;
}

/* Not strtoull or strtod: those take signs, octal and the locale's decimal comma. A number
 * too large stays at the maximum, to be refused as out of range. */
static bool parse_digits(const char **at, uint64_t *value)
{
    const char *const start = *at;
    for (*value = 0; isdigit((unsigned char)**at); (*at)++)
        *value = *value > UINT64_MAX / 20 ? UINT64_MAX : *value * 10 + (uint64_t)(**at - '0');
    return *at != start;
}

static bool parse_amount(const char *at, const struct word *units, uint64_t *value)
{
    uint64_t whole, unit;
    double fraction = 0, weight = 1;
    if (!parse_digits(&at, &whole))
        return false;
    if (*at == '.' && units != no_units)
        for (at++; isdigit((unsigned char)*at); at++)
            fraction += (*at - '0') * (weight /= 10);
    if (!parse_word(at + strspn(at, SPACES), units, &unit))
        return false;
    const uint64_t part = (uint64_t)(fraction * (double)unit * 2 + 1) / 2;
    *value = whole >= UINT64_MAX / unit ? UINT64_MAX : whole * unit + part;
    return true;
}

static bool parse_ports(const char *at, struct port_range *range, struct text *advice)
{
    uint64_t first = 0, last = 0;
    *range = (struct port_range){0, 0};
    if (!*at)
        return true;
    bool readable = parse_digits(&at, &first);
    at += strspn(at, SPACES);
    last = first;
    if (*at == '-' || *at == ':') {
        at += 1 + strspn(at + 1, SPACES);
        readable = parse_digits(&at, &last) && readable;
    }
    if (!readable || *at)
        text_add(advice, "is not a port range. Write FIRST-LAST, such as 20000-20099, or one port");
    else if (MIN(first, last) < 1 || MAX(first, last) > UINT16_MAX)
        text_add(advice, "is out of range. Ports go from 1 to 65535");
    else if (first > last)
        text_add(advice, "is reversed. Write the lower port first: %" PRIu64 "-%" PRIu64, last,
                 first);
    else
        *range = (struct port_range){(uint16_t)first, (uint16_t)last};
    return range->first != 0;
}

static bool parse_number(enum value_type type, const char *typed, uint64_t *number,
                         const char **expected)
{
    switch (type) {
    case VALUE_SWITCH:
        *expected = "is not a switch. Write on or off";
        return parse_word(typed, switches, number);
    case VALUE_LEVEL:
        *expected = "is not a level. Write off, warn, info or debug";
        return parse_word(typed, levels, number);
    case VALUE_ENCRYPTION:
        *expected = "is not known. Write on, off or all";
        return parse_word(typed, switches, number) || parse_word(typed, encryptions, number);
    case VALUE_BYTES:
        *expected = "is not a size. Write bytes, or add KiB, MiB or GiB";
        return parse_amount(typed, byte_units, number);
    case VALUE_DURATION:
        *expected = "is not a duration. Write a number and us, ms, s, min or h";
        return parse_amount(typed, time_units, number);
    case VALUE_SHORT_TIME:
        *expected = "is not a duration with a unit. Write 0, or a number and us, ms or s";
        return parse_amount(typed, time_units, number) &&
               (*number == 0 || isalpha((unsigned char)typed[strlen(typed) - 1]));
    default:
        *expected = "is not a whole number. Write digits only";
        if (strncasecmp(typed, "0x", 2) == 0 && isxdigit((unsigned char)typed[2])) {
            char *end;
            *number = strtoull(typed, &end, 16);
            return *end == '\0';
        }
        return parse_amount(typed, no_units, number);
    }
}

bool value_parse(enum value_type type, const char *typed, uint64_t least, uint64_t most,
                 void *result, struct text *advice)
{
    if (type == VALUE_PORTS)
        return parse_ports(typed, result, advice);
    if (type == VALUE_SECRET && *typed && strlen(typed) < KEY_LENGTH_MIN) {
        text_add(advice, KEY_TOO_SHORT);
        return false;
    }
    if (!value_is_number(type)) {
        *(const char **)result = typed;
        return true;
    }
    uint64_t *const number = result;
    const char *expected = "";
    *number = UNSET;
    if (!*typed)
        return true;
    if (!parse_number(type, typed, number, &expected))
        text_add(advice, "%s", expected);
    else if (*number >= least && *number <= most)
        return true;
    else if (type == VALUE_DURATION || type == VALUE_SHORT_TIME)
        text_add(advice, "is out of range. Choose from %s to %s", duration_phrase(least).text,
                 duration_phrase(most).text);
    else
        text_add(advice, "is out of range. Choose from %" PRIu64 " to %" PRIu64, least, most);
    return false;
}

void trim_spaces(const char **text, size_t *length)
{
    for (; *length > 0 && strchr(SPACES, **text); --*length)
        ++*text;
    while (*length > 0 && strchr(SPACES, (*text)[*length - 1]))
        --*length;
}

bool next_item(const char **list, char *item, size_t capacity)
{
    *list += strspn(*list, SPACES ",");
    const size_t length = strcspn(*list, SPACES ",");
    snprintf(item, capacity, "%.*s", (int)MIN(length, capacity - 1), *list);
    *list += length;
    return length > 0;
}
