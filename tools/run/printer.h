/* Prints the ranks' output in the order that it came, tagged if asked, and without blocking. */
#ifndef TOOLS_RUN_PRINTER_H
#define TOOLS_RUN_PRINTER_H

#include "ssh_channel.h"

struct printer {
    bool tags;
    struct evbuffer *queue; /* of pieces, each with its bytes behind it */
    struct piece {
        int descriptor;
        size_t length;
    } current;
    uint32_t
        unfinished[2]; /* for each stream, 1 + the rank that is in the middle of a line, or 0 */
    int error;         /* of a write that failed; all output is dropped from then on */
    bool shows_progress, progress_shown;
};

/* Takes a MESSAGE_OUTPUT. */
void printer_add(struct printer *printer, const struct message *output);
void printer_erase_progress(struct printer *printer);
size_t printer_backlog(const struct printer *printer);

/* Before and after a poll(). */
struct pollfd printer_watch(struct printer *printer);
void printer_move(struct printer *printer, const struct pollfd *watched);

#endif
