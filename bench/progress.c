/* One line of progress on standard error, rewritten in place, if that is a terminal. */
#include "bench.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char shown[80];

/* The cursor goes back to the start, so that another rank's error overwrites the line. */
void progress_show(const char *name, const char *words)
{
    char line[sizeof shown];
    snprintf(line, sizeof line, "%s: %s", name, words);
    if (strcmp(line, shown) == 0 || !isatty(STDERR_FILENO))
        return;
    memcpy(shown, line, sizeof shown);
    fprintf(stderr, "\r\033[K%s\r", line);
}

void progress_erase(void)
{
    if (shown[0])
        fputs("\r\033[K", stderr);
    shown[0] = '\0';
}
