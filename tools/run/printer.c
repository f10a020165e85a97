/* Prints the ranks' output in the order that it came, tagged if asked, and without blocking. */
#include "printer.h"
#include "progress.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static void add_lines(struct evbuffer *text, uint32_t *unfinished, const struct message *output)
{
    const char *const end = output->bytes + output->length;
    for (const char *line = output->bytes; line < end;) {
        const char *const newline = memchr(line, '\n', (size_t)(end - line));
        const char *const next = newline ? newline + 1 : end;
        if ((*unfinished != output->rank + 1 &&
             evbuffer_add_printf(text, "%s[%u] ", *unfinished ? "\n" : "", output->rank) < 0) ||
            evbuffer_add(text, line, (size_t)(next - line)) != 0)
            must_have(NULL);
        *unfinished = newline ? 0 : output->rank + 1;
        line = next;
    }
}

static void add_output(struct printer *printer, const struct message *output)
{
    const bool is_error = output->value == STDERR_FILENO;
    if (printer->error)
        return;
    struct evbuffer *const text = must_have(evbuffer_new());
    if (printer->tags)
        add_lines(text, &printer->unfinished[is_error], output);
    else if (evbuffer_add(text, output->bytes, output->length) != 0)
        must_have(NULL);
    const struct piece piece = {is_error ? STDERR_FILENO : STDOUT_FILENO,
                                evbuffer_get_length(text)};
    if (piece.length > 0 &&
        (evbuffer_add(printer->queue, &piece, sizeof piece) != 0 ||
         evbuffer_add(printer->queue, evbuffer_pullup(text, -1), piece.length) != 0))
        must_have(NULL);
    evbuffer_free(text);
}

/* Replaces the line of progress. It gets no tag. */
static void show_progress(struct printer *printer, const char *text, size_t length)
{
    const struct piece piece = {STDERR_FILENO, strlen(PROGRESS_ERASE) + length + (length > 0)};
    if (!printer->error && (printer->progress_shown || length > 0) &&
        (evbuffer_add(printer->queue, &piece, sizeof piece) != 0 ||
         evbuffer_add(printer->queue, PROGRESS_ERASE, strlen(PROGRESS_ERASE)) != 0 ||
         evbuffer_add(printer->queue, text, length) != 0 ||
         evbuffer_add(printer->queue, "\r", length > 0) != 0))
        must_have(NULL);
    printer->progress_shown = length > 0;
}

void printer_erase_progress(struct printer *printer)
{
    show_progress(printer, "", 0);
}

/* A rank's two streams may overtake each other, so only here can progress be erased in time. */
void printer_add(struct printer *printer, const struct message *output)
{
    const bool may_have_progress =
        printer->shows_progress && output->rank == 0 && output->value == STDERR_FILENO;
    const char *const end = output->bytes + output->length;
    for (struct message rest = *output; rest.bytes < end;) {
        const char *const mark = may_have_progress
                                     ? memchr(rest.bytes, PROGRESS_MARK, (size_t)(end - rest.bytes))
                                     : NULL;
        const char *const newline = mark ? memchr(mark, '\n', (size_t)(end - mark)) : NULL;
        rest.length = (uint32_t)((newline ? mark : end) - rest.bytes);
        if (rest.length > 0) {
            printer_erase_progress(printer);
            add_output(printer, &rest);
        }
        if (newline)
            show_progress(printer, mark + 1, (size_t)(newline - mark - 1));
        rest.bytes = newline ? newline + 1 : end;
    }
}

size_t printer_backlog(const struct printer *printer)
{
    return evbuffer_get_length(printer->queue);
}

struct pollfd printer_watch(struct printer *printer)
{
    if (printer->current.length == 0)
        evbuffer_remove(printer->queue, &printer->current, sizeof printer->current);
    return (struct pollfd){printer->current.length ? printer->current.descriptor : -1, POLLOUT, 0};
}

/* The descriptors are shared with other programs, so they stay blocking. But one that is ready
 * takes PIPE_BUF bytes at once. */
void printer_move(struct printer *printer, const struct pollfd *watched)
{
    if (!watched->revents)
        return;
    const int count = evbuffer_write_atmost(printer->queue, watched->fd,
                                            (ev_ssize_t)MIN(printer->current.length, PIPE_BUF));
    if (count >= 0) {
        printer->current.length -= (size_t)count;
    } else if (errno != EAGAIN) {
        printer->error = errno;
        printer->current.length = 0;
        evbuffer_drain(printer->queue, SIZE_MAX);
    }
}
