/* Operations. The endpoint holds each one, and so its memory, until weft has reported it.
 *
 * A call that starts one also waits for it if it is given a timeout. As two calls, a
 * KeyboardInterrupt between them would leave the operation running. */
#include "core.h"

PyTypeObject *operation_type;

void operation_complete(Operation *operation, const weft_event *event, PyObject *explanation)
{
    PyObject *const self = Py_NewRef((PyObject *)operation);
    if (PyDict_DelItem(operation->endpoint->pending, self) < 0)
        PyErr_WriteUnraisable(self);
    operation->region = 0;
    Py_CLEAR(operation->memory);
    operation->event = *event;
    operation->explanation = Py_NewRef(explanation);
    operation->done = true;
    if (operation->callback)
        run_callback(operation->callback, PyTuple_New(0), UNSHIELDED);
    Py_CLEAR(operation->callback);
    Py_DECREF(self);
}

/* Unless this is a handler, the operation is done on return. weft queues its event at once. */
static bool cancel(Operation *operation)
{
    Endpoint *const endpoint = operation->endpoint;
    if (operation->done)
        return true;
    const int status = endpoint->handle ? weft_cancel(endpoint->handle, operation) : WEFT_OK;
    if (status != WEFT_OK && status != WEFT_ERR_NOT_FOUND)
        return raise_last_error(status);
    return is_in_handler(endpoint) || progress_wait(endpoint, operation, INFINITY, false) == READY;
}

static bool raise_failure(const Operation *operation, bool expired)
{
    const int status = operation->event.status;
    const bool uncertain = status == WEFT_ERR_UNCERTAIN;
    expired &= uncertain || status == WEFT_ERR_CANCELED;
    if (status != WEFT_OK)
        raise_error(
            expired ? WEFT_ERR_TIMEOUT : status,
            PyUnicode_FromFormat(expired ? "timed out, so %S" : "%S", operation->explanation),
            operation->event.peer, uncertain);
    return status != WEFT_OK;
}

static bool took_effect(const Operation *operation)
{
    const int status = operation->event.status;
    return operation->done && (status == WEFT_OK || status == WEFT_ERR_TRUNCATED);
}

/* Takes over `interrupt`, which is NULL if there was none. It replaces the outcome only if the
 * operation has not taken effect. */
static PyObject *conclude(Operation *operation, PyObject *interrupt, bool expired)
{
    if (!cancel(operation)) {
        PyObject *const error = take_exception();
        Py_XDECREF(interrupt ? error : NULL);
        return raise_again(interrupt ? interrupt : error);
    }
    if (!took_effect(operation) && (interrupt || raise_deferred())) {
        interrupt = interrupt ? interrupt : take_exception();
        if (operation->event.status == WEFT_ERR_UNCERTAIN &&
            PyObject_SetAttrString(interrupt, "uncertain", Py_True) < 0)
            PyErr_Clear();
        return raise_again(interrupt);
    }
    if (interrupt)
        defer(interrupt);
    return raise_failure(operation, expired) ? NULL : Py_NewRef((PyObject *)operation);
}

static PyObject *finish(Operation *operation, double deadline)
{
    const enum outcome outcome = progress_wait(operation->endpoint, operation, deadline, true);
    PyObject *const interrupt = outcome == RAISED ? take_exception() : NULL;
    /* An atomic cannot be called back, and only its answer tells what it found. */
    if (interrupt && operation->is_atomic &&
        progress_wait(operation->endpoint, operation, now() + SLICE_MS * 1e-3, false) == RAISED)
        PyErr_Clear();
    return raise_later(conclude(operation, interrupt, outcome == EXPIRED));
}

/* ---- Starting ---- */

struct start {
    Operation *operation;
    weft_endpoint *handle;
    struct iovec part;
    weft_options options;
    double deadline; /* 0: do not wait */
};
#define START_INIT                                                                                 \
    {                                                                                              \
        .options = WEFT_OPTIONS_INIT                                                               \
    }

/* Finding the memory may run Python code, so the handle is read after that. */
static bool prepare(Endpoint *endpoint, struct start *start)
{
    Operation *const operation = start->operation;
    Memory *const memory = operation->memory;
    if (raise_deferred() || !endpoint_is_open(endpoint) ||
        (start->deadline > 0 && !endpoint_may_wait(endpoint)))
        return false;
    start->handle = endpoint->handle;
    if (memory)
        start->part = (struct iovec){memory->base, memory->length};
    if (memory && memory->device != ON_HOST && memory->length > 0) {
        if (!endpoint_add_region(endpoint, memory, 0, WEFT_ANY_PEER, &start->options.region))
            return false;
        operation->region = start->options.region;
    }
    return PyDict_SetItem(endpoint->pending, (PyObject *)operation, Py_None) == 0;
}

static bool begin(PyObject *endpoint, struct start *start, PyObject *buffer, bool writable)
{
    Operation *const operation = (Operation *)PyType_GenericAlloc(operation_type, 0);
    if (!operation)
        return false;
    start->operation = operation;
    operation->endpoint = (Endpoint *)Py_NewRef(endpoint);
    operation->memory = buffer ? memory_of(buffer, writable, start->deadline == 0) : NULL;
    if ((operation->memory || !buffer) && prepare(operation->endpoint, start))
        return true;
    Py_DECREF(operation);
    return false;
}

static PyObject *end(const struct start *start, int status)
{
    Operation *const operation = start->operation;
    PyObject *result = NULL;
    if (status == WEFT_OK)
        result = start->deadline > 0 ? finish(operation, start->deadline)
                                     : Py_NewRef(&operation->ob_base);
    else if (PyDict_DelItem(operation->endpoint->pending, (PyObject *)operation) == 0)
        raise_last_error(status);
    Py_DECREF(operation);
    return result;
}

PyObject *start_send(PyObject *self, PyObject *arguments)
{
    struct start start = START_INIT;
    PyObject *buffer;
    uint32_t peer, channel;
    uint64_t tag;
    int active;
    if (!PyArg_ParseTuple(arguments, "pO&OO&O&O&O&|O&", &active, as_u32, &peer, &buffer, as_u32,
                          &channel, as_u64, &tag, as_u32, &start.options.flags, as_u64,
                          &start.options.immediate, as_deadline, &start.deadline) ||
        !begin(self, &start, buffer, false))
        return NULL;
    return end(&start, (active ? weft_send_active : weft_isendv)(start.handle, peer, channel, tag,
                                                                 &start.part, 1, &start.options,
                                                                 start.operation));
}

/* With a size instead of a buffer, it receives into new bytes. */
PyObject *start_receive(PyObject *self, PyObject *arguments)
{
    struct start start = START_INIT;
    PyObject *buffer;
    uint32_t peer, channel;
    uint64_t tag, size = 0;
    int sized;
    if (!PyArg_ParseTuple(arguments, "pO&OO&O&O&|O&", &sized, as_u32, &peer, &buffer, as_u32,
                          &channel, as_u64, &tag, as_u64, &start.options.mask, as_deadline,
                          &start.deadline) ||
        (sized && !as_u64(buffer, &size)))
        return NULL;
    if (size > PY_SSIZE_T_MAX)
        return PyErr_NoMemory();
    PyObject *const data = sized ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size) : NULL;
    if ((sized && !data) || !begin(self, &start, sized ? data : buffer, !sized)) {
        Py_XDECREF(data);
        return NULL;
    }
    start.operation->data = data;
    start.options.flags = WEFT_MASKED | WEFT_CANCELABLE;
    return end(&start, weft_irecvv(start.handle, peer, channel, tag, &start.part, 1, &start.options,
                                   start.operation));
}

PyObject *start_put(PyObject *self, PyObject *arguments)
{
    struct start start = START_INIT;
    PyObject *buffer;
    uint32_t peer;
    uint64_t key, offset;
    if (!PyArg_ParseTuple(arguments, "O&O&O&OO&O&|O&", as_u32, &peer, as_u64, &key, as_u64, &offset,
                          &buffer, as_u32, &start.options.flags, as_u64, &start.options.immediate,
                          as_deadline, &start.deadline) ||
        !begin(self, &start, buffer, false))
        return NULL;
    return end(&start, weft_put(start.handle, peer, key, offset, start.part.iov_base,
                                start.part.iov_len, &start.options, start.operation));
}

PyObject *start_get(PyObject *self, PyObject *arguments)
{
    struct start start = START_INIT;
    PyObject *buffer;
    uint32_t peer;
    uint64_t key, offset;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O|O&", as_u32, &peer, as_u64, &key, as_u64, &offset,
                          &buffer, as_deadline, &start.deadline) ||
        !begin(self, &start, buffer, true))
        return NULL;
    return end(&start, weft_get(start.handle, peer, key, offset, start.part.iov_base,
                                start.part.iov_len, &start.options, start.operation));
}

PyObject *start_atomic(PyObject *self, PyObject *arguments)
{
    struct start start = START_INIT;
    uint32_t peer, op;
    uint64_t key, offset, operand, compare;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&|O&", as_u32, &peer, as_u64, &key, as_u64,
                          &offset, as_u32, &op, as_u64, &operand, as_u64, &compare, as_deadline,
                          &start.deadline) ||
        !begin(self, &start, NULL, false))
        return NULL;
    start.operation->is_atomic = true;
    return end(&start, weft_atomic(start.handle, peer, key, offset, (weft_atomic_op)op, operand,
                                   compare, NULL, NULL, start.operation));
}

PyObject *start_flush(PyObject *self, PyObject *arguments)
{
    struct start start = START_INIT;
    uint32_t peer;
    if (!PyArg_ParseTuple(arguments, "O&|O&", as_u32, &peer, as_deadline, &start.deadline) ||
        !begin(self, &start, NULL, false))
        return NULL;
    return end(&start, weft_iflush(start.handle, peer, NULL, start.operation));
}

/* ---- The type ---- */

static PyObject *operation_finish(PyObject *self, PyObject *timeout)
{
    Operation *const operation = (Operation *)self;
    double deadline;
    if (!as_deadline(timeout, &deadline) ||
        (!operation->done && !endpoint_may_wait(operation->endpoint)))
        return NULL;
    return finish(operation, deadline);
}

static PyObject *operation_cancel(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return cancel((Operation *)self) && !raise_deferred() ? Py_NewRef(Py_None) : NULL;
}

static PyObject *operation_give_up(PyObject *self, PyObject *interrupt)
{
    if (!PyExceptionInstance_Check(interrupt))
        return PyErr_Format(PyExc_TypeError, "%R is no exception", interrupt);
    return raise_later(conclude((Operation *)self, Py_NewRef(interrupt), false));
}

/* A NamedTuple's own constructor is Python code, which could be interrupted. */
static PyObject *describe_message(const Operation *operation)
{
    const weft_event *const event = &operation->event;
    PyObject *const arguments = Py_BuildValue(
        "((NIKN))",
        operation->data ? PySequence_GetSlice(operation->data, 0, (Py_ssize_t)event->length)
                        : PyLong_FromUnsignedLongLong(event->length),
        event->peer, event->tag,
        event->flags & WEFT_IMMEDIATE ? PyLong_FromUnsignedLongLong(event->value)
                                      : Py_NewRef(Py_None));
    const newfunc new_tuple = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    PyObject *const result =
        arguments ? new_tuple(operation->data ? hooks.message : hooks.status, arguments, NULL)
                  : NULL;
    Py_XDECREF(arguments);
    return result;
}

static PyObject *operation_result(PyObject *self, void *Py_UNUSED(closure))
{
    const Operation *const operation = (Operation *)self;
    if (operation->event.kind == WEFT_EVENT_RECV)
        return raise_later(describe_message(operation));
    return operation->is_atomic ? PyLong_FromUnsignedLongLong(operation->event.value)
                                : Py_NewRef(Py_None);
}

static PyObject *operation_took_effect(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(took_effect((Operation *)self));
}

static void operation_free(PyObject *self)
{
    Operation *const operation = (Operation *)self;
    if (operation->region) /* it has failed to start */
        endpoint_remove_region(operation->endpoint, operation->region);
    Py_XDECREF((PyObject *)operation->memory);
    Py_XDECREF(operation->data);
    Py_XDECREF(operation->callback);
    Py_XDECREF(operation->explanation);
    Py_DECREF(operation->endpoint);
    object_free(self);
}

static PyMethodDef methods[] = {
    {"finish", operation_finish, METH_O},
    {"cancel", operation_cancel, METH_NOARGS},
    {"give_up", operation_give_up, METH_O},
    {0},
};

static PyMemberDef members[] = {
    {"callback", T_OBJECT_EX, offsetof(Operation, callback)},
    {"done", T_BOOL, offsetof(Operation, done), READONLY},
    {"status", T_INT, offsetof(Operation, event.status), READONLY},
    {"peer", T_UINT, offsetof(Operation, event.peer), READONLY},
    {"tag", T_ULONGLONG, offsetof(Operation, event.tag), READONLY},
    {0},
};

static PyGetSetDef properties[] = {
    {"result", operation_result},
    {"took_effect", operation_took_effect},
    {0},
};

PyType_Spec operation_spec = {
    .name = "weft._core.Operation",
    .basicsize = sizeof(Operation),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_dealloc, operation_free},
            {Py_tp_methods, methods},
            {Py_tp_members, members},
            {Py_tp_getset, properties},
            {0},
        },
};
