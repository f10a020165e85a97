/* Reads options and their values, and explains what is wrong with them. */
#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { SIZE_MAX_GIB = 64 };

void usage_error(const char *command, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\nSee `%s --help`.\n", command, text, command);
    exit(EXIT_USAGE);
}

void refuse_option(const char *command, const char *option)
{
    const size_t dashes = strspn(option, "-"), name = strcspn(option, "=");
    if (name - dashes >= KEY_LENGTH_MIN)
        usage_error(command, "unknown option \"%.*s" HIDDEN_TEXT "\"", (int)dashes, option);
    usage_error(command, "unknown option \"%.*s%s\"", (int)name + (option[name] != 0), option,
                option[name] ? shown_word(option + name + 1).text : "");
}

void refuse_argument(const char *command, const char *argument)
{
    usage_error(command, "unexpected argument \"%s\"", shown_word(argument).text);
}

/* getopt would take mpirun's -hostfile for -h, and abbreviations that a new option would break. */
int next_option(const char *command, int argc, char **argv, const char *letters,
                const struct option *options)
{
    const int at = optind;
    int found = -1;
    const int option = getopt_long(argc, argv, letters, options, &found);
    if (option == ':')
        usage_error(command, "\"%s\" needs a value", argv[at]);
    if (option == '?' || (option != -1 && optind == at) ||
        (found >= 0 && strcspn(argv[at], "=") != strlen("--") + strlen(options[found].name)))
        refuse_option(command, argv[at]);
    return option;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

/* Returns what follows the number, or NULL. Left to itself, strtoull() would accept "-1". */
static const char *read_number(const char *text, uint64_t *number)
{
    text = skip_spaces(text);
    if (!isdigit((unsigned char)*text))
        return NULL;
    char *rest;
    errno = 0;
    *number = strtoull(text, &rest, 10);
    return errno ? NULL : skip_spaces(rest);
}

uint64_t parse_count(const char *command, const char *option, const char *text, uint64_t max)
{
    uint64_t count;
    const char *rest = read_number(text, &count);
    if (!rest || *rest || count < 1 || count > max)
        usage_error(command, "%s needs a whole number from 1 to %" PRIu64 ", not \"%s\"", option,
                    max, shown_word(text).text);
    return count;
}

uint64_t parse_size(const char *command, const char *option, const char *text)
{
    static const struct {
        const char *name;
        unsigned shift;
    } units[] = {{"", 0},    {"B", 0},    {"K", 10}, {"KB", 10}, {"KiB", 10}, {"M", 20},
                 {"MB", 20}, {"MiB", 20}, {"G", 30}, {"GB", 30}, {"GiB", 30}};

    uint64_t number;
    const char *unit = read_number(text, &number);
    for (size_t i = 0; unit && i < sizeof units / sizeof *units; i++) {
        const size_t length = strlen(units[i].name);
        if (strncasecmp(unit, units[i].name, length) == 0 && !*skip_spaces(unit + length) &&
            number <= (uint64_t)SIZE_MAX_GIB << (30 - units[i].shift))
            return number << units[i].shift;
    }
    usage_error(command, "%s needs a size like 8, 64K or 1MiB, up to %dGiB, not \"%s\"", option,
                SIZE_MAX_GIB, shown_word(text).text);
}

double parse_seconds(const char *command, const char *option, const char *text, double least,
                     double most)
{
    char *rest;
    const double seconds = strtod(text, &rest);
    const char *const unit = skip_spaces(rest);
    if (rest == text || *skip_spaces(unit + (*unit == 's')) ||
        !(seconds >= least && seconds <= most))
        usage_error(command, "%s needs a number of seconds from %g to %.0f, not \"%s\"", option,
                    least, most, shown_word(text).text);
    return seconds;
}
