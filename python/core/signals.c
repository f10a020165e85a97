/* Wraps the handlers that signal.signal() has set, so that what they raise can be deferred.
 *
 * Blocking the signals would not do. Any other thread may take one, and Python then still runs its
 * handler on the main thread. Nor can the wrappers stay, since asyncio and others look at what
 * signal.getsignal() returns. */
#include "core.h"

#include <signal.h>

static PyObject *get_handler, *set_handler, *numbers[NSIG];
static PyCFunction get_handler_directly; /* asking for every signal is otherwise slow */

static struct wrapped {
    int number;
    PyObject *handler, *wrapper;
    struct sigaction action; /* which signal.signal() overwrites */
} wrapped[NSIG];
static size_t wrapped_count;
static bool is_wrapping;

bool signals_init(void)
{
    PyObject *const module = PyImport_ImportModule("_signal");
    get_handler = module ? PyObject_GetAttrString(module, "getsignal") : NULL;
    set_handler = get_handler ? PyObject_GetAttrString(module, "signal") : NULL;
    Py_XDECREF(module);
    if (set_handler && PyCFunction_GetFlags(get_handler) == METH_O)
        get_handler_directly = PyCFunction_GetFunction(get_handler);
    for (int number = 1; number < NSIG && !PyErr_Occurred(); number++)
        numbers[number] = PyLong_FromLong(number);
    return !PyErr_Occurred();
}

/* The reference is borrowed from Python's table of handlers. */
static PyObject *handler_of(int number)
{
    PyObject *const handler =
        get_handler_directly
            ? get_handler_directly(PyCFunction_GetSelf(get_handler), numbers[number])
            : PyObject_CallFunctionObjArgs(get_handler, numbers[number], NULL);
    Py_XDECREF(handler);
    return handler;
}

/* signal.signal() first runs the handlers of pending signals. They may raise, or set another
 * handler, which must then stay. Returns whether `handler` has taken the place of `expected`. */
static bool replace(int number, PyObject *expected, PyObject *handler)
{
    while (handler_of(number) == expected) {
        PyObject *const former =
            PyObject_CallFunctionObjArgs(set_handler, numbers[number], handler, NULL);
        if (!former) {
            /* These may be signal.signal()'s own, and would come again at every try. */
            const bool lasts = PyErr_ExceptionMatches(PyExc_RecursionError) ||
                               PyErr_ExceptionMatches(PyExc_MemoryError);
            defer(take_exception());
            if (lasts)
                break;
            continue;
        }
        const bool replaced = former == expected;
        if (!replaced)
            replace(number, handler, former);
        Py_DECREF(former);
        return replaced;
    }
    return false;
}

static void wrap(int number, PyObject *handler)
{
    static PyMethodDef definition = {"run_signal_handler", run_signal_handler, METH_VARARGS};
    struct wrapped entry = {number, handler, PyCFunction_New(&definition, handler)};
    if (!entry.wrapper) {
        defer(take_exception());
        return;
    }
    sigaction(number, NULL, &entry.action);
    if (replace(number, handler, entry.wrapper))
        wrapped[wrapped_count++] = entry;
    else
        Py_DECREF(entry.wrapper);
}

void signals_wrap(void)
{
    if (is_wrapping)
        return;
    is_wrapping = true;
    for (int number = 1; number < NSIG; number++) {
        PyObject *const handler = handler_of(number);
        if (PyCallable_Check(handler))
            wrap(number, handler);
    }
}

/* A signal's handler may call weft, and so come here again, within replace(). */
void signals_unwrap(void)
{
    while (wrapped_count > 0) {
        const struct wrapped entry = wrapped[--wrapped_count];
        if (replace(entry.number, entry.wrapper, entry.handler))
            sigaction(entry.number, &entry.action, NULL);
        Py_DECREF(entry.wrapper);
    }
    is_wrapping = false;
}
