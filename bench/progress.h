/* How a line of progress reaches a terminal through the pipes of `weft run`. */
#ifndef BENCH_PROGRESS_H
#define BENCH_PROGRESS_H

#define PROGRESS_ERASE "\r\033[K"
/* The inode of a pipe that leads to a terminal. In that pipe, progress is a line that starts with
 * the mark, and an empty one erases it. */
#define PROGRESS_PIPE "WEFTRUN_PROGRESS_PIPE"
#define PROGRESS_MARK '\036'

#endif
