/* Changing variables so that the change can be undone.
 *
 * Two more variables record each change: WEFTMPI_SET_NAME has the value that was set, and
 * WEFTMPI_WAS_NAME the value before, if there was one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mpi_env.h"

#define SET_PREFIX "WEFTMPI_SET_"
#define WAS_PREFIX "WEFTMPI_WAS_"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz0123456789"

/* What goes to the shell. It is held back, so that a failure changes nothing. */
static struct {
    FILE *stream;
    char *text;
    size_t length;
} script;

static char *joined(const char *first, const char *second)
{
    char *text;
    if (asprintf(&text, "%s%s", first, second) < 0)
        give_up("out of memory");
    return text;
}

static void add_quoted(const char *text)
{
    fputc('\'', script.stream);
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\'", script.stream);
        fputc(*text, script.stream);
    }
    fputc('\'', script.stream);
}

/* A NULL value unsets it. */
static void assign(const char *name, const char *value)
{
    if (!script.stream && !(script.stream = open_memstream(&script.text, &script.length)))
        give_up("out of memory");
    if (value) {
        fprintf(script.stream, "export %s=", name);
        add_quoted(value);
        fputc('\n', script.stream);
    } else {
        fprintf(script.stream, "unset %s\n", name);
    }
    if ((value ? setenv(name, value, 1) : unsetenv(name)) != 0)
        give_up("out of memory");
}

static void change(const char *name, const char *value)
{
    char *const set = joined(SET_PREFIX, name), *const was = joined(WAS_PREFIX, name);
    if (getenv(name) && !getenv(set))
        assign(was, getenv(name));
    assign(set, value);
    assign(name, value);
    free(was);
    free(set);
}

/* A variable that the user has changed since is the user's again, and stays. */
static void restore(const char *set)
{
    const char *const name = set + strlen(SET_PREFIX);
    char *const was = joined(WAS_PREFIX, name);
    const char *const now = getenv(name), *const ours = getenv(set);
    if (now && ours && strcmp(now, ours) == 0)
        assign(name, getenv(was));
    if (getenv(was))
        assign(was, NULL);
    assign(set, NULL);
    free(was);
}

/* The name goes into a command, so one that a shell would not take for a name is left alone. */
static bool is_record(const char *entry)
{
    const size_t prefix = strlen(SET_PREFIX);
    return strncmp(entry, SET_PREFIX, prefix) == 0 && !strchr("=0123456789", entry[prefix]) &&
           entry[strspn(entry, NAME_CHARACTERS)] == '=';
}

void variables_restore(void)
{
    for (char **entry = environ; *entry;) {
        if (!is_record(*entry)) {
            entry++;
            continue;
        }
        char *const set = joined(*entry, "");
        set[strcspn(set, "=")] = '\0';
        restore(set);
        free(set);
        entry = environ; /* which has just changed */
    }
}

void variable_set(const char *name, const char *value)
{
    const char *const given = getenv(name);
    if (given && *given && strcmp(given, value) != 0)
        fprintf(stderr, "weft mpi-env: %s was \"%s\", and is now \"%s\"; --unset restores it.\n",
                name, given, value);
    change(name, value);
}

void variable_prepend(const char *name, const char *first, char separator, const char *preset)
{
    const char *const given = getenv(name), *const rest = given && *given ? given : preset;
    const size_t length = strlen(first);
    const bool is_there =
        strncmp(rest, first, length) == 0 && (rest[length] == separator || !rest[length]);
    char *const head =
        joined(is_there ? "" : first, (char[]){*rest && !is_there ? separator : 0, 0});
    char *const list = joined(head, rest);
    change(name, list);
    free(list);
    free(head);
}

void variables_print(void)
{
    if (!script.stream)
        return;
    if (fclose(script.stream) != 0)
        give_up("out of memory");
    fputs(script.text, stdout);
    free(script.text);
}
