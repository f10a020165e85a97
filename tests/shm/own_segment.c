/* Finding and mapping a rank's own segment. */
#include "own_segment.h"

#include <glob.h>
#include <sys/mman.h>

#include "harness.h"

/* An endpoint keeps the descriptor of its own segment only. */
int segment_descriptor(void)
{
    glob_t files;
    int found = -1;
    CHECK_EQ(glob("/proc/self/fd/*", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char target[64] = "";
        if (readlink(files.gl_pathv[i], target, sizeof target - 1) > 0 &&
            strstr(target, "weft-segment"))
            found = (int)strtol(strrchr(files.gl_pathv[i], '/') + 1, NULL, 10);
    }
    globfree(&files);
    return found;
}

struct segment *own_segment(void)
{
    struct segment *const segment =
        mmap(NULL, sizeof *segment, PROT_READ | PROT_WRITE, MAP_SHARED, segment_descriptor(), 0);
    CHECK(segment != MAP_FAILED);
    return segment;
}

size_t cells_held(const struct segment *segment)
{
    size_t held = 0;
    for (size_t i = 0; i < CELLS; i++)
        held += segment->fifo.owners[i] != 0;
    return held;
}
