/* The memory of a dynamic window. */
#include "osc.h"

#include <search.h>

struct range {
    uint64_t start, end;
};

/* Ranges that overlap compare as equal. */
static int compare(const void *left, const void *right)
{
    const struct range *const a = left, *const b = right;
    return a->end <= b->start ? -1 : b->end <= a->start;
}

static struct range *range_at(const struct window *window, uint64_t address)
{
    struct range *const *const node =
        tfind(&(struct range){address, address + 1}, &window->attached, compare);
    return node ? *node : NULL;
}

/* A block may span ranges that touch. */
bool is_attached(const struct window *window, uint64_t address, uint64_t length)
{
    const struct range *range = range_at(window, address);
    while (range && range->end - address < length)
        range = range_at(window, range->end);
    return range != NULL;
}

static int attach(ompi_win_t *win, void *base, size_t size)
{
    struct window *const window = window_enter(win);
    const struct range range = {(uintptr_t)base, (uintptr_t)base + size};
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
        return window_leave(window, MPI_ERR_RMA_FLAVOR);
    if (size == 0)
        return window_leave(window, MPI_SUCCESS);
    if (tfind(&range, &window->attached, compare))
        return window_leave(window, MPI_ERR_RMA_ATTACH);
    must_have(tsearch(memcpy(must_have(malloc(sizeof range)), &range, sizeof range),
                      &window->attached, compare));
    return window_leave(window, MPI_SUCCESS);
}

/* An unknown base is no error: it may be that of an empty range, which is not kept. */
static int detach(ompi_win_t *win, const void *base)
{
    struct window *const window = window_enter(win);
    if (window->flavor != MPI_WIN_FLAVOR_DYNAMIC)
        return window_leave(window, MPI_ERR_RMA_FLAVOR);
    struct range *const range = range_at(window, (uintptr_t)base);
    if (range && range->start == (uintptr_t)base) {
        tdelete(range, &window->attached, compare);
        free(range);
    }
    return window_leave(window, MPI_SUCCESS);
}

void detach_everything(struct window *window)
{
    tdestroy(window->attached, free);
    window->attached = NULL;
}

void attach_fill_module(ompi_osc_base_module_t *module)
{
    module->osc_win_attach = attach;
    module->osc_win_detach = detach;
}
