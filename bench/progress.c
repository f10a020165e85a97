/* One line of progress on standard error, rewritten in place, if that leads to a terminal. */
#include "progress.h"
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char shown[80];

static bool is_relayed(void)
{
    struct stat status;
    const char *const inode = getenv(PROGRESS_PIPE);
    return inode && fstat(STDERR_FILENO, &status) == 0 && S_ISFIFO(status.st_mode) &&
           status.st_ino == strtoull(inode, NULL, 10);
}

/* The cursor goes back to the start, so that another rank's error overwrites the line. */
static void replace(const char *line)
{
    if (strcmp(line, shown) == 0)
        return;
    snprintf(shown, sizeof shown, "%s", line);
    if (is_relayed())
        fprintf(stderr, "%c%s\n", PROGRESS_MARK, line);
    else if (isatty(STDERR_FILENO))
        fprintf(stderr, PROGRESS_ERASE "%s%s", line, *line ? "\r" : "");
}

void progress_show(const char *name, const char *words)
{
    char line[sizeof shown];
    snprintf(line, sizeof line, "%s: %s", name, words);
    replace(line);
}

void progress_erase(void)
{
    replace("");
}
