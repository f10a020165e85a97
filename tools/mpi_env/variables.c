/* Changing variables so that the change can be undone.
 *
 * Two more variables record each change: WEFTMPI_SET_NAME has the value that was set, and
 * WEFTMPI_WAS_NAME the value before, if there was one. For a list, WEFTMPI_ADDED_NAME has the
 * separator and then what was added. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/secret.h"
#include "mpi_env.h"

#define SET_PREFIX "WEFTMPI_SET_"
#define WAS_PREFIX "WEFTMPI_WAS_"
#define ADDED_PREFIX "WEFTMPI_ADDED_"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz0123456789"

/* What goes to the shell. It is held back, so that a failure changes nothing. */
static struct {
    FILE *stream;
    char *text;
    size_t length;
} script;

static char *joined(const char *first, const char *second)
{
    char *const text = malloc(strlen(first) + strlen(second) + 1);
    if (!text)
        give_up("out of memory");
    stpcpy(stpcpy(text, first), second);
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

static void remove_from_list(const char *name, const char *list, const char *added)
{
    const char separator[] = {added[0], '\0'};
    /* With a separator at both ends, every entry is found in the same way. */
    char *const head = joined(separator, list), *const padded = joined(head, separator);
    char *const entry = joined(added, separator), *const at = strstr(padded, entry);
    if (at) {
        const char *const after = at + strlen(added);
        memmove(at, after, strlen(after) + 1);
        padded[strlen(padded) - 1] = '\0';
        assign(name, *padded ? padded + 1 : NULL);
    }
    free(entry);
    free(padded);
    free(head);
}

/* A variable that the user has changed since stays, but for what weft added to a list. */
static void restore(const char *set)
{
    const char *const name = set + strlen(SET_PREFIX);
    char *const was = joined(WAS_PREFIX, name), *const added = joined(ADDED_PREFIX, name);
    const char *const now = getenv(name), *const ours = getenv(set), *const entry = getenv(added);
    if (now && ours && strcmp(now, ours) == 0)
        assign(name, getenv(was));
    else if (now && entry && *entry)
        remove_from_list(name, now, entry);
    if (getenv(was))
        assign(was, NULL);
    if (entry)
        assign(added, NULL);
    assign(set, NULL);
    free(added);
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
                name, shown_name(given).text, value);
    change(name, value);
}

void variable_prepend(const char *name, const char *first, char separator, const char *preset)
{
    const char *const given = getenv(name), *const rest = given && *given ? given : preset;
    const size_t length = strlen(first);
    const bool is_there =
        strncmp(rest, first, length) == 0 && (rest[length] == separator || !rest[length]);
    if (is_there) {
        change(name, rest);
        return;
    }
    char *const record = joined(ADDED_PREFIX, name), *const added =
                                                         joined((char[]){separator, 0}, first);
    char *const tail = joined((char[]){separator, 0}, rest), *const list =
                                                                 joined(first, *rest ? tail : "");
    assign(record, added);
    change(name, list);
    free(list);
    free(tail);
    free(added);
    free(record);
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
