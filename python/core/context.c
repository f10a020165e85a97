/* Context managers. Python methods could be interrupted as they begin, and an operation, a region
 * or an endpoint would then outlive its block. */
#include "core.h"

static PyObject *enter(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return Py_NewRef(self);
}

static PyObject *request_exit(PyObject *self, PyObject *arguments)
{
    PyObject *const kind = PyTuple_GetItem(arguments, 0);
    PyObject *const operation = kind ? PyObject_GetAttrString(self, "_operation") : NULL;
    if (!operation)
        return NULL;
    PyObject *const outcome = kind == Py_None
                                  ? PyObject_CallMethod(operation, "finish", "O", Py_None)
                                  : PyObject_CallMethod(operation, "cancel", NULL);
    Py_DECREF(operation);
    Py_XDECREF(outcome);
    return outcome ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef request_methods[] = {
    {"__enter__", enter, METH_NOARGS},
    {"__exit__", request_exit, METH_VARARGS, "Waits, or after an exception cancels."},
    {0},
};

PyType_Spec request_spec = {
    .name = "weft._core.BaseRequest",
    .flags = Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_methods, request_methods}, {0}},
};

/* An interrupt that the block's last call has deferred counts as raised inside the block. */
static PyObject *closeable_exit(PyObject *self, PyObject *arguments)
{
    PyObject *const kind = PyTuple_GetItem(arguments, 0);
    if (!kind)
        return NULL;
    PyObject *const interrupt = raise_deferred() ? take_exception() : NULL;
    PyObject *const result =
        PyObject_CallMethod(self, "_leave", "O", interrupt || kind != Py_None ? Py_True : Py_False);
    if (!interrupt)
        return result;
    if (!result)
        PyException_SetContext(interrupt, take_exception());
    Py_XDECREF(result);
    return raise_again(interrupt);
}

static PyMethodDef closeable_methods[] = {
    {"__enter__", enter, METH_NOARGS},
    {"__exit__", closeable_exit, METH_VARARGS, "Closes it."},
    {0},
};

PyType_Spec closeable_spec = {
    .name = "weft._core.Closeable",
    .flags = Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_methods, closeable_methods}, {0}},
};
