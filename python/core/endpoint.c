/* An endpoint: opening, closing, and the calls that start no operation. */
#include "core.h"

#include <unistd.h>

static bool refuse(const char *why)
{
    return raise_error(WEFT_ERR_STATE, text_of(why), WEFT_ANY_PEER, false);
}

bool endpoint_is_open(const Endpoint *endpoint)
{
    return endpoint->handle || refuse("the endpoint is closed.");
}

bool endpoint_may_wait(const Endpoint *endpoint)
{
    return !is_in_handler(endpoint) ||
           refuse("a handler may not wait. Use a call that only starts, such as isend_active().");
}

/* Converting an argument may run Python code, which may close the endpoint. So this comes last. */
static weft_endpoint *handle_of(PyObject *self)
{
    return endpoint_is_open((Endpoint *)self) ? ((Endpoint *)self)->handle : NULL;
}

/* ---- Opening and closing ---- */

static PyObject *endpoint_new(PyTypeObject *type, PyObject *arguments,
                              PyObject *Py_UNUSED(keywords))
{
    const char *settings;
    PyObject *on_message, *on_event;
    if (!PyArg_ParseTuple(arguments, "sOO", &settings, &on_message, &on_event))
        return NULL;
    Endpoint *const endpoint = (Endpoint *)PyType_GenericAlloc(type, 0);
    if (!endpoint)
        return NULL;
    pthread_rwlock_init(&endpoint->use, NULL);
    endpoint->process = getpid();
    endpoint->on_message = Py_NewRef(on_message);
    endpoint->on_event = Py_NewRef(on_event);
    if ((endpoint->pending = PyDict_New()) && (endpoint->regions = PyDict_New()) &&
        (endpoint->mapped = PyList_New(0))) {
        PyThreadState *const thread = PyEval_SaveThread();
        const int status = weft_open(settings, &endpoint->handle);
        PyEval_RestoreThread(thread);
        if (status == WEFT_OK)
            return (PyObject *)endpoint;
        raise_last_error(status);
    }
    Py_DECREF(endpoint);
    return NULL;
}

/* Never waits for a peer: that is done between shutdown() and this. */
static int close_handle(Endpoint *endpoint)
{
    weft_endpoint *const handle = endpoint->handle;
    endpoint->handle = NULL;
    if (!handle || endpoint->process != getpid())
        return WEFT_OK;
    PyThreadState *const thread = PyEval_SaveThread();
    weft_wake(handle);
    pthread_rwlock_wrlock(&endpoint->use);
    weft_set_deadline(handle, 0, 0);
    const int status = weft_close(handle);
    pthread_rwlock_unlock(&endpoint->use);
    PyEval_RestoreThread(thread);
    return status;
}

/* A thread that polled may still hold events, and their operations are its to complete. */
static void cancel_pending(Endpoint *endpoint)
{
    const weft_event canceled = {.peer = WEFT_ANY_PEER, .status = WEFT_ERR_CANCELED};
    forget_parents_threads(endpoint);
    while (endpoint->poller) {
        PyThreadState *const thread = PyEval_SaveThread();
        sched_yield();
        PyEval_RestoreThread(thread);
    }
    PyObject *const why = text_of("the endpoint was closed.");
    PyObject *const operations = why ? PyDict_Keys(endpoint->pending) : NULL;
    for (Py_ssize_t i = 0; operations && i < PyList_Size(operations); i++)
        operation_complete((Operation *)PyList_GetItem(operations, i), &canceled, why);
    Py_XDECREF(operations);
    Py_XDECREF(why);
}

static PyObject *endpoint_close(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    Endpoint *const endpoint = (Endpoint *)self;
    if (!endpoint->handle)
        Py_RETURN_NONE;
    if (!endpoint_may_wait(endpoint))
        return NULL;
    const int status = close_handle(endpoint);
    PyObject *const why = text_of(status == WEFT_OK ? "" : weft_last_error());
    cancel_pending(endpoint);
    PyDict_Clear(endpoint->regions);
    PyList_SetSlice(endpoint->mapped, 0, PY_SSIZE_T_MAX, NULL);
    /* They may refer to the endpoint, and the garbage collector cannot see into this type. */
    Py_CLEAR(endpoint->on_message);
    Py_CLEAR(endpoint->on_event);
    wake_followers(endpoint);
    if (!PyErr_Occurred() && !is_interrupted() && status != WEFT_OK)
        return raise_error(status, why, WEFT_ANY_PEER, false);
    Py_XDECREF(why);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static void endpoint_free(PyObject *self)
{
    Endpoint *const endpoint = (Endpoint *)self;
    close_handle(endpoint);
    Py_XDECREF(endpoint->pending);
    Py_XDECREF(endpoint->regions);
    Py_XDECREF(endpoint->mapped);
    Py_XDECREF(endpoint->on_message);
    Py_XDECREF(endpoint->on_event);
    object_free(self);
}

/* Returns whether there is anything to wait for. */
static PyObject *endpoint_shutdown(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const Endpoint *const endpoint = (Endpoint *)self;
    if (!endpoint_may_wait(endpoint))
        return NULL;
    return PyBool_FromLong(endpoint->handle &&
                           weft_shutdown(endpoint->handle, WEFT_SHUTDOWN_ALL) == WEFT_OK);
}

/* ---- Calls that wait ---- */

static PyObject *endpoint_poll(PyObject *self, PyObject *timeout)
{
    Endpoint *const endpoint = (Endpoint *)self;
    double deadline;
    if (!as_deadline(timeout, &deadline))
        return NULL;
    if (is_in_handler(endpoint) && slice_ms(deadline) == 0)
        Py_RETURN_FALSE;
    if (!endpoint_may_wait(endpoint))
        return NULL;
    const enum outcome outcome = progress_wait(endpoint, NULL, deadline, true);
    return outcome == RAISED ? NULL : PyBool_FromLong(outcome == READY);
}

/* Nothing interrupts it, so it runs on a thread that nothing else needs. */
static PyObject *endpoint_join(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    weft_job job = WEFT_JOB_INIT;
    if (!handle_of(self))
        return NULL;
    const struct call call = call_begin((Endpoint *)self);
    const int status = weft_join(call.handle, &job);
    call_end(call);
    if (status != WEFT_OK)
        return raise_last_error(status);
    return Py_BuildValue("IIII", job.rank, job.size, job.local_rank, job.local_size);
}

static PyObject *endpoint_barrier(PyObject *self, PyObject *timeout)
{
    double deadline;
    if (!as_deadline(timeout, &deadline) || !endpoint_may_wait((Endpoint *)self))
        return NULL;
    while (!is_interrupted() && handle_of(self)) {
        const int timeout_ms = slice_ms(deadline);
        const struct call call = call_begin((Endpoint *)self);
        weft_set_deadline(call.handle, timeout_ms, 0);
        const int status = weft_barrier(call.handle);
        weft_set_deadline(call.handle, WEFT_FOREVER, 0);
        call_end(call);
        if (status == WEFT_OK)
            return raise_later(Py_NewRef(Py_None));
        if (raise_deferred())
            break;
        if (status != WEFT_ERR_TIMEOUT || timeout_ms == 0)
            return raise_last_error(status);
    }
    return NULL;
}

static PyObject *endpoint_probe(PyObject *self, PyObject *arguments)
{
    weft_options options = {.struct_size = sizeof options, .flags = WEFT_MASKED};
    uint32_t peer, channel;
    uint64_t tag;
    double deadline;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", as_u32, &peer, as_u32, &channel, as_u64, &tag,
                          as_u64, &options.mask, as_deadline, &deadline) ||
        (slice_ms(deadline) > 0 && !endpoint_may_wait((Endpoint *)self)))
        return NULL;
    while (!is_interrupted() && handle_of(self)) {
        weft_event found;
        const int timeout_ms = slice_ms(deadline);
        const struct call call = call_begin((Endpoint *)self);
        const int count = weft_probe(call.handle, peer, channel, tag, &options, timeout_ms, &found);
        call_end(call);
        if (raise_deferred())
            break;
        if (count > 0)
            return Py_BuildValue("IKKIK", found.peer, found.tag, found.full_length, found.flags,
                                 found.value);
        if (count < 0 || timeout_ms == 0)
            return none_or_raise(count);
    }
    return NULL;
}

static PyObject *endpoint_descriptor(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    weft_endpoint *const handle = handle_of(self);
    if (!handle)
        return NULL;
    const int descriptor = weft_descriptor(handle);
    return descriptor < 0 ? raise_last_error(descriptor) : PyLong_FromLong(descriptor);
}

/* ---- Peers ---- */

static PyObject *endpoint_address(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    char address[WEFT_ADDRESS_MAX];
    weft_endpoint *const handle = handle_of(self);
    if (!handle)
        return NULL;
    const int status = weft_address(handle, address);
    return status == WEFT_OK ? text_of(address) : raise_last_error(status);
}

static PyObject *endpoint_add_peer(PyObject *self, PyObject *arguments)
{
    const char *address;
    weft_peer peer;
    if (!PyArg_ParseTuple(arguments, "s:add_peer", &address) || !handle_of(self))
        return NULL;
    const int status = weft_peer_add(handle_of(self), address, &peer);
    return status == WEFT_OK ? PyLong_FromUnsignedLong(peer) : raise_last_error(status);
}

static PyObject *endpoint_remove_peer(PyObject *self, PyObject *arguments)
{
    weft_peer peer;
    int abort;
    if (!PyArg_ParseTuple(arguments, "O&p", as_u32, &peer, &abort) || !handle_of(self))
        return NULL;
    return none_or_raise((abort ? weft_peer_abort : weft_peer_remove)(handle_of(self), peer));
}

static const char *refuse_newcomer(const weft_peer_report *Py_UNUSED(newcomer),
                                   void *Py_UNUSED(context))
{
    return "it admits only the ranks of its group";
}

/* weft asks the acceptor only about endpoints that have not been added. */
static PyObject *endpoint_admit_only_added(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    weft_endpoint *const handle = handle_of(self);
    return handle ? none_or_raise(weft_set_acceptor(handle, refuse_newcomer, NULL)) : NULL;
}

static PyObject *endpoint_set_broker(PyObject *self, PyObject *arguments)
{
    uint32_t peer, size;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_u32, &peer, as_u32, &size) || !handle_of(self))
        return NULL;
    return none_or_raise(weft_set_broker(handle_of(self), peer, size));
}

static PyObject *endpoint_peer_info(PyObject *self, PyObject *number)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    weft_peer peer;
    if (!as_u32(number, &peer) || !handle_of(self))
        return NULL;
    const int status = weft_peer_info(handle_of(self), peer, &report);
    if (status != WEFT_OK)
        return raise_last_error(status);
    return Py_BuildValue("II(NNNNN)", report.state, report.rank, text_of(report.host),
                         text_of(report.provider), text_of(report.path), text_of(report.cipher),
                         text_of(report.passed_over));
}

static PyObject *endpoint_counters(PyObject *self, PyObject *number)
{
    weft_counts counts = WEFT_COUNTS_INIT;
    weft_peer peer;
    if (!as_u32(number, &peer) || !handle_of(self))
        return NULL;
    const int status = weft_counters(handle_of(self), peer, &counts);
    if (status != WEFT_OK)
        return raise_last_error(status);
    return Py_BuildValue("IKKKKKKKKKKKK", counts.peers, counts.bytes_sent, counts.bytes_received,
                         counts.resumes, counts.blocked_ns, counts.queued_operations,
                         counts.queued_bytes, counts.unreceived, counts.unpolled_events,
                         counts.waited_ns, counts.memory, counts.bad_records, counts.registrations);
}

/* The text may grow between two calls. */
static PyObject *endpoint_describe(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    weft_endpoint *const handle = handle_of(self);
    for (size_t capacity = 4096; handle;) {
        char *const text = malloc(capacity);
        if (!text)
            return PyErr_NoMemory();
        const int length = weft_describe(handle, text, capacity);
        if (length < 0 || (size_t)length < capacity) {
            PyObject *const result = length < 0 ? raise_last_error(length) : text_of(text);
            free(text);
            return result;
        }
        free(text);
        capacity = 2 * (size_t)length;
    }
    return NULL;
}

/* ---- Handlers and regions ---- */

static PyObject *endpoint_handle_channel(PyObject *self, PyObject *arguments)
{
    uint32_t channel;
    int on;
    if (!PyArg_ParseTuple(arguments, "O&p", as_u32, &channel, &on) || !handle_of(self))
        return NULL;
    return none_or_raise(
        weft_set_handler(handle_of(self), channel, on ? on_active_message : NULL, self));
}

bool endpoint_add_region(Endpoint *endpoint, Memory *memory, uint32_t access, weft_peer peer,
                         weft_key *key)
{
    const int status = memory_register(endpoint->handle, memory, access, peer, key);
    if (status != WEFT_OK)
        return raise_last_error(status);
    PyObject *const number = PyLong_FromUnsignedLongLong(*key);
    const bool added = number && PyDict_SetItem(endpoint->regions, number, &memory->ob_base) == 0;
    Py_XDECREF(number);
    if (!added)
        weft_deregister(endpoint->handle, *key);
    return added;
}

/* The entry goes first, because another thread may register the same key during the wait. */
int endpoint_remove_region(Endpoint *endpoint, weft_key key)
{
    if (!endpoint->handle)
        return WEFT_OK;
    PyObject *const earlier = PyErr_Occurred() ? take_exception() : NULL;
    PyObject *const number = PyLong_FromUnsignedLongLong(key);
    PyObject *const memory = number ? Py_XNewRef(PyDict_GetItem(endpoint->regions, number)) : NULL;
    if (memory)
        PyDict_DelItem(endpoint->regions, number);
    Py_XDECREF(number);
    const struct call call = call_begin(endpoint);
    const int status = weft_deregister(call.handle, key);
    call_end(call);
    if (memory && (status == WEFT_OK || PyList_Append(endpoint->mapped, memory) == 0))
        Py_DECREF(memory);
    PyErr_Clear(); /* for lack of memory, the buffer is only kept for longer */
    if (earlier)
        raise_again(earlier);
    return status;
}

static PyObject *endpoint_register(PyObject *self, PyObject *arguments)
{
    PyObject *buffer;
    uint32_t access, peer;
    weft_key key;
    if (!PyArg_ParseTuple(arguments, "OO&O&O&", &buffer, as_u32, &access, as_u32, &peer, as_u64,
                          &key))
        return NULL;
    Memory *const memory = memory_of(buffer, access & (WEFT_ACCESS_PUT | WEFT_ACCESS_ATOMIC), true);
    const bool added = memory && handle_of(self) &&
                       endpoint_add_region((Endpoint *)self, memory, access, peer, &key);
    Py_XDECREF((PyObject *)memory);
    return added ? PyLong_FromUnsignedLongLong(key) : NULL;
}

static PyObject *endpoint_deregister(PyObject *self, PyObject *number)
{
    weft_key key;
    return as_u64(number, &key) ? none_or_raise(endpoint_remove_region((Endpoint *)self, key))
                                : NULL;
}

static PyObject *endpoint_is_closed(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(!((Endpoint *)self)->handle);
}

static PyMethodDef methods[] = {
    {"shutdown", endpoint_shutdown, METH_NOARGS},
    {"close", endpoint_close, METH_NOARGS},
    {"poll", endpoint_poll, METH_O},
    {"join", endpoint_join, METH_NOARGS},
    {"barrier", endpoint_barrier, METH_O},
    {"probe", endpoint_probe, METH_VARARGS},
    {"descriptor", endpoint_descriptor, METH_NOARGS},
    {"address", endpoint_address, METH_NOARGS},
    {"add_peer", endpoint_add_peer, METH_VARARGS},
    {"remove_peer", endpoint_remove_peer, METH_VARARGS},
    {"admit_only_added", endpoint_admit_only_added, METH_NOARGS},
    {"set_broker", endpoint_set_broker, METH_VARARGS},
    {"peer_info", endpoint_peer_info, METH_O},
    {"counters", endpoint_counters, METH_O},
    {"describe", endpoint_describe, METH_NOARGS},
    {"handle_channel", endpoint_handle_channel, METH_VARARGS},
    {"register", endpoint_register, METH_VARARGS},
    {"deregister", endpoint_deregister, METH_O},
    {"send", start_send, METH_VARARGS},
    {"receive", start_receive, METH_VARARGS},
    {"put", start_put, METH_VARARGS},
    {"get", start_get, METH_VARARGS},
    {"atomic", start_atomic, METH_VARARGS},
    {"flush", start_flush, METH_VARARGS},
    {0},
};

static PyMemberDef members[] = {
    {"pending", T_OBJECT_EX, offsetof(Endpoint, pending), READONLY},
    {"drained", T_BOOL, offsetof(Endpoint, drained), READONLY},
    {0},
};

static PyGetSetDef properties[] = {{"closed", endpoint_is_closed}, {0}};

PyType_Spec endpoint_spec = {
    .name = "weft._core.Endpoint",
    .basicsize = sizeof(Endpoint),
    .slots =
        (PyType_Slot[]){
            {Py_tp_new, endpoint_new},
            {Py_tp_dealloc, endpoint_free},
            {Py_tp_methods, methods},
            {Py_tp_members, members},
            {Py_tp_getset, properties},
            {0},
        },
};
