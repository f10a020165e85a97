/* An interrupt is any exception that a signal's handler raises. This keeps one from cutting a
 * callback short, and from replacing the result of a call that has taken effect. */
#include "core.h"

/* A callback that is stuck must not make the program immune to Ctrl-C. But a second signal that
 * comes at once may be the same one, repeated by a launcher. */
#define STUCK_SECONDS 1.0

static _Thread_local struct {
    PyObject *exception; /* which waits to be raised */
    double since;
    bool in_callback;
    bool is_main; /* the only thread on which Python runs signal handlers and pending calls */
} this_thread;

/* While raise_pending() is queued: a dict from the frames that wait for a result to their
 * instructions. */
static PyObject *callers;

static int note_main_thread(void *Py_UNUSED(nothing))
{
    this_thread.is_main = true;
    return 0;
}

/* A child that a callback forks may never return from it. */
static void after_fork(void)
{
    this_thread.is_main = true;
    this_thread.in_callback = false;
}

bool interrupts_init(void)
{
    if (Py_AddPendingCall(note_main_thread, NULL) == 0 &&
        pthread_atfork(NULL, NULL, after_fork) == 0)
        return signals_init();
    return PyErr_NoMemory();
}

/* ---- Deferring an exception ---- */

PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

PyObject *raise_again(PyObject *exception)
{
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), exception,
                  PyException_GetTraceback(exception));
    return NULL;
}

void defer(PyObject *exception)
{
    PyObject *const earlier = this_thread.exception;
    this_thread.exception = exception;
    if (!earlier)
        this_thread.since = now();
    else if (earlier != exception)
        PyException_SetContext(exception, earlier);
    else
        Py_DECREF(earlier);
}

bool raise_deferred(void)
{
    if (this_thread.in_callback)
        return false;
    if (this_thread.is_main)
        signals_unwrap();
    PyObject *const exception = this_thread.exception;
    this_thread.exception = NULL;
    if (exception)
        raise_again(exception);
    return exception;
}

/* ---- Raising it once the program has its result ---- */

static PyObject *find_callers(void)
{
    PyObject *const found = PyDict_New();
    PyObject *frame = found ? Py_XNewRef((PyObject *)PyEval_GetFrame()) : NULL;
    while (frame && frame != Py_None) {
        PyObject *const instruction = PyObject_GetAttrString(frame, "f_lasti");
        PyObject *const next = instruction && PyDict_SetItem(found, frame, instruction) == 0
                                   ? PyObject_GetAttrString(frame, "f_back")
                                   : NULL;
        Py_XDECREF(instruction);
        Py_DECREF(frame);
        frame = next;
    }
    Py_XDECREF(frame);
    PyErr_Clear();
    return found;
}

/* Python looks for pending calls after one that went through C, as f(*arguments) does. The result
 * is not stored by then. */
static bool is_returning(void)
{
    PyObject *const frame = (PyObject *)PyEval_GetFrame();
    PyObject *const then = frame ? PyDict_GetItem(callers, frame) : NULL;
    PyObject *const instruction = then ? PyObject_GetAttrString(frame, "f_lasti") : NULL;
    const bool same = instruction && PyLong_AsLong(instruction) == PyLong_AsLong(then);
    Py_XDECREF(instruction);
    PyErr_Clear();
    return same;
}

static int raise_pending(void *Py_UNUSED(nothing))
{
    if (is_returning() && Py_AddPendingCall(raise_pending, NULL) == 0)
        return 0;
    Py_CLEAR(callers);
    return raise_deferred() ? -1 : 0;
}

static void queue_pending(void)
{
    PyObject *const found = find_callers(), *unused = found;
    if (found && (callers || Py_AddPendingCall(raise_pending, NULL) == 0)) {
        unused = callers;
        callers = found;
    }
    Py_XDECREF(unused);
}

PyObject *raise_later(PyObject *result)
{
    if (this_thread.in_callback || !this_thread.is_main)
        return result;
    PyObject *const error = result ? NULL : take_exception();
    signals_unwrap();
    while (PyErr_CheckSignals() < 0)
        defer(take_exception());
    if (this_thread.exception)
        queue_pending();
    return result ? result : raise_again(error);
}

/* ---- Callbacks ---- */

PyObject *run_signal_handler(PyObject *handler, PyObject *arguments)
{
    PyObject *const result = PyObject_CallObject(handler, arguments);
    if (result || !this_thread.in_callback ||
        (this_thread.exception && now() > this_thread.since + STUCK_SECONDS))
        return result;
    defer(take_exception());
    Py_RETURN_NONE;
}

static PyObject *call_back(PyObject *callback, PyObject *arguments, enum shielding shielding)
{
    const bool nested = this_thread.in_callback;
    if (!arguments)
        return NULL;
    Py_INCREF(callback);
    this_thread.in_callback = true;
    if (shielding == SHIELDED && this_thread.is_main)
        signals_wrap();
    PyObject *const result = PyObject_CallObject(callback, arguments);
    Py_DECREF(arguments);
    Py_DECREF(callback);
    this_thread.in_callback = nested;
    return result;
}

void run_callback(PyObject *callback, PyObject *arguments, enum shielding shielding)
{
    PyObject *const result = call_back(callback, arguments, shielding);
    if (!result)
        defer(take_exception());
    Py_XDECREF(result);
}

PyObject *call_shielded(PyObject *function, PyObject *arguments)
{
    return raise_later(call_back(function, arguments, SHIELDED));
}

/* ---- Call: see _core.pyi ---- */

typedef struct {
    PyObject ob_base;
    PyObject *function, *arguments;
} Call;

static PyObject *call_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *const function = PyTuple_GetItem(arguments, 0);
    Call *const call = function ? (Call *)PyType_GenericAlloc(type, 0) : NULL;
    if (!call)
        return NULL;
    call->function = Py_NewRef(function);
    if ((call->arguments = PyTuple_GetSlice(arguments, 1, PY_SSIZE_T_MAX)))
        return (PyObject *)call;
    Py_DECREF(call);
    return NULL;
}

static PyObject *call_returned(PyObject *self, void *Py_UNUSED(closure))
{
    return raise_later(PyObject_CallObject(((Call *)self)->function, ((Call *)self)->arguments));
}

static void call_free(PyObject *self)
{
    Py_DECREF(((Call *)self)->function);
    Py_XDECREF(((Call *)self)->arguments);
    object_free(self);
}

PyType_Spec call_spec = {
    .name = "weft._core.Call",
    .basicsize = sizeof(Call),
    .slots =
        (PyType_Slot[]){
            {Py_tp_new, call_new},
            {Py_tp_dealloc, call_free},
            {Py_tp_getset, (PyGetSetDef[]){{"returned", call_returned}, {0}}},
            {0},
        },
};
