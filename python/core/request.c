/* A request as a context manager. Python methods could be interrupted as they begin, and the
 * operation would then outlive the block. */
#include "core.h"

static PyObject *request_enter(PyObject *self, PyObject *Py_UNUSED(nothing))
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

static PyMethodDef methods[] = {
    {"__enter__", request_enter, METH_NOARGS},
    {"__exit__", request_exit, METH_VARARGS, "Waits, or after an exception cancels."},
    {0},
};

PyType_Spec request_spec = {
    .name = "weft._core.BaseRequest",
    .flags = Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};
