/* Finding and mapping a rank's own inbox. */
#include "own_inbox.h"

#include <glob.h>
#include <sys/mman.h>

#include "harness.h"

/* An endpoint keeps the descriptor of its own inbox only. */
int inbox_descriptor(void)
{
    glob_t files;
    int found = -1;
    CHECK_EQ(glob("/proc/self/fd/*", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char target[64] = "";
        if (readlink(files.gl_pathv[i], target, sizeof target - 1) > 0 && strstr(target, "weft-in"))
            found = (int)strtol(strrchr(files.gl_pathv[i], '/') + 1, NULL, 10);
    }
    globfree(&files);
    return found;
}

struct inbox *own_inbox(void)
{
    struct inbox *const inbox =
        mmap(NULL, sizeof *inbox, PROT_READ | PROT_WRITE, MAP_SHARED, inbox_descriptor(), 0);
    CHECK(inbox != MAP_FAILED);
    return inbox;
}

size_t cells_held(const struct inbox *inbox)
{
    size_t held = 0;
    for (size_t i = 0; i < CELLS; i++)
        held += inbox->queue.owners[i] != 0;
    return held;
}
