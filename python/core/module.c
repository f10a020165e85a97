/* The module, its conversions and its exceptions. */
#include "core.h"

struct hooks hooks;

static int as_unsigned(PyObject *number, uint64_t most, uint64_t *value)
{
    PyObject *const integer = PyNumber_Index(number);
    if (!integer)
        return 0;
    *value = PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    if (!PyErr_Occurred() && *value <= most)
        return 1;
    PyErr_Clear();
    raise_error(WEFT_ERR_ARGUMENT,
                PyUnicode_FromFormat("%R is out of range. Give a number from 0 to %llu.", number,
                                     (unsigned long long)most),
                WEFT_ANY_PEER, false);
    return 0;
}

int as_u32(PyObject *number, void *u32)
{
    uint64_t value = 0;
    const int converted = as_unsigned(number, UINT32_MAX, &value);
    *(uint32_t *)u32 = (uint32_t)value;
    return converted;
}

int as_u64(PyObject *number, void *u64)
{
    return as_unsigned(number, UINT64_MAX, u64);
}

/* A peer's host name, or a text that was cut off, need not be UTF-8. */
PyObject *text_of(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

void object_free(PyObject *self)
{
    PyTypeObject *const type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

PyObject *raise_error(int status, PyObject *text, weft_peer peer, bool uncertain)
{
    PyObject *const arguments = text ? Py_BuildValue("iNIi", status, text, peer, uncertain) : NULL;
    if (!arguments)
        return NULL;
    /* Only these errors tell that the operation has had an effect, or may have one. */
    PyObject *const error = status == WEFT_ERR_TRUNCATED || uncertain
                                ? call_shielded(hooks.error, Py_NewRef(arguments))
                                : PyObject_CallObject(hooks.error, arguments);
    Py_DECREF(arguments);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *raise_last_error(int status)
{
    return raise_error(status, text_of(weft_last_error()), WEFT_ANY_PEER, false);
}

PyObject *none_or_raise(int status)
{
    return status < 0 ? raise_last_error(status) : Py_NewRef(Py_None);
}

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    if (!PyArg_ParseTuple(arguments, "OOOOO", &hooks.error, &hooks.export, &hooks.log,
                          &hooks.message, &hooks.status))
        return NULL;
    Py_INCREF(arguments); /* keeps the hooks for good */
    weft_set_logger(log_queue, NULL);
    Py_RETURN_NONE;
}

static PyObject *flush_log(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return is_interrupted() ? NULL : Py_NewRef(Py_None);
}

static PyObject *shielded(PyObject *Py_UNUSED(module), PyObject *function)
{
    return call_shielded(function, PyTuple_New(0));
}

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return text_of(weft_version());
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void)
{
    static PyMethodDef functions[] = {
        {"configure", configure, METH_VARARGS}, {"flush_log", flush_log, METH_NOARGS},
        {"read_dlpack", read_dlpack, METH_O},   {"shielded", shielded, METH_O},
        {"version", version, METH_NOARGS},      {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "weft._core", NULL, -1, functions};
    static PyTypeObject *call_type, *request_type, *closeable_type, *endpoint_type;
    PyObject *const module = PyModule_Create(&definition);
    if (module && interrupts_init() && add_type(module, &call_spec, &call_type) &&
        add_type(module, &memory_spec, &memory_type) &&
        add_type(module, &operation_spec, &operation_type) &&
        add_type(module, &request_spec, &request_type) &&
        add_type(module, &closeable_spec, &closeable_type) &&
        add_type(module, &endpoint_spec, &endpoint_type))
        return module;
    Py_XDECREF(module);
    return NULL;
}
