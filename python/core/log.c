/* Log lines wait here for a thread that has the GIL. The logger cannot take that: it runs with an
 * endpoint locked, and the GIL's holder may be waiting for that lock. */
#include "core.h"

#include <stdatomic.h>

enum { LINES_MAX = 10000 };

struct line {
    struct line *next;
    int level;
    char text[];
};

/* No mutex, which a forked child could inherit locked. */
static _Atomic(struct line *) newest;
static atomic_uint queued, dropped;

void log_queue(enum weft_log_level level, const char *text, void *Py_UNUSED(context))
{
    const size_t size = strlen(text) + 1;
    struct line *const line = queued < LINES_MAX ? malloc(sizeof *line + size) : NULL;
    if (!line) {
        dropped++;
        return;
    }
    queued++;
    line->level = (int)level;
    memcpy(line->text, text, size);
    line->next = newest;
    while (!atomic_compare_exchange_weak(&newest, &line->next, line))
        continue;
}

static struct line *reverse(struct line *line)
{
    struct line *reversed = NULL;
    for (struct line *next; line; reversed = line, line = next) {
        next = line->next;
        line->next = reversed;
    }
    return reversed;
}

void log_flush(void)
{
    if (!newest)
        return;
    for (struct line *line = reverse(atomic_exchange(&newest, NULL)), *next; line; line = next) {
        next = line->next;
        run_callback(hooks.log, Py_BuildValue("iN", line->level, text_of(line->text)), SHIELDED);
        free(line);
        queued--;
    }
    const unsigned lost = atomic_exchange(&dropped, 0);
    if (lost)
        run_callback(hooks.log,
                     Py_BuildValue("iN", WEFT_LOG_WARN,
                                   PyUnicode_FromFormat("%u lines were dropped while the program "
                                                        "made no call to weft.",
                                                        lost)),
                     SHIELDED);
}
