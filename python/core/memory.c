/* Finds the bytes of a Python object, and keeps them in place. */
#include "core.h"

PyTypeObject *memory_type;

/* In a format, the names of fields stand between colons. */
static bool holds_objects(const char *format)
{
    for (bool in_name = false; format && *format; format++) {
        in_name ^= *format == ':';
        if (!in_name && *format == 'O')
            return true;
    }
    return false;
}

static Memory *view_buffer(PyObject *object, bool writable)
{
    const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
    Memory *const memory = (Memory *)PyType_GenericAlloc(memory_type, 0);
    if (memory && PyObject_GetBuffer(object, &memory->view, flags) == 0 &&
        !holds_objects(memory->view.format)) {
        memory->base = memory->view.buf;
        memory->length = (size_t)memory->view.len;
        memory->device = ON_HOST;
        return memory;
    }
    PyErr_Clear();
    Py_XDECREF((PyObject *)memory);
    return NULL;
}

Memory *memory_of(PyObject *object, bool writable, bool lasting)
{
    if (Py_IS_TYPE(object, memory_type))
        return (Memory *)Py_NewRef(object);
    Memory *const memory = PyObject_CheckBuffer(object) ? view_buffer(object, writable) : NULL;
    return memory ? memory
                  : (Memory *)PyObject_CallFunction(hooks.export, "Oii", object, writable, lasting);
}

/* `key` is the one requested, or 0, and becomes the region's. */
int memory_register(weft_endpoint *handle, const Memory *memory, uint32_t access, weft_peer peer,
                    weft_key *key)
{
    weft_memory place = WEFT_MEMORY_INIT;
    place.requested_key = *key;
    if (memory->device != ON_HOST) {
        place.kind = WEFT_MEMORY_CUDA;
        place.device = (uint64_t)memory->device;
    }
    if (peer != WEFT_ANY_PEER) {
        access |= WEFT_ACCESS_ONE_PEER;
        place.peer = peer;
    }
    return weft_register(handle, memory->base, memory->length, access, &place, key);
}

static PyObject *memory_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *owner, *address;
    Py_ssize_t length;
    int device = ON_HOST;
    if (!PyArg_ParseTuple(arguments, "OOn|i", &owner, &address, &length, &device))
        return NULL;
    void *const base = PyLong_AsVoidPtr(address);
    Memory *const memory = PyErr_Occurred() ? NULL : (Memory *)PyType_GenericAlloc(type, 0);
    if (memory) {
        memory->base = base;
        memory->length = (size_t)length;
        memory->device = device;
        memory->owner = Py_NewRef(owner);
    }
    return (PyObject *)memory;
}

static void release(PyObject *function)
{
    PyObject *const earlier = PyErr_Occurred() ? take_exception() : NULL;
    PyObject *const result = call_shielded(function, PyTuple_New(0));
    if (!result)
        PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
    if (earlier)
        raise_again(earlier);
}

static void memory_free(PyObject *self)
{
    Memory *const memory = (Memory *)self;
    if (memory->release)
        release(memory->release);
    Py_XDECREF(memory->release);
    PyBuffer_Release(&memory->view);
    Py_XDECREF(memory->owner);
    object_free(self);
}

PyType_Spec memory_spec = {
    .name = "weft._core.Memory",
    .basicsize = sizeof(Memory),
    .slots =
        (PyType_Slot[]){
            {Py_tp_new, memory_new},
            {Py_tp_dealloc, memory_free},
            {Py_tp_members,
             (PyMemberDef[]){{"release", T_OBJECT_EX, offsetof(Memory, release)}, {0}}},
            {0},
        },
};

/* DLPack's DLTensor, and its DLManagedTensorVersioned of major version 1. */
struct dl_tensor {
    char *data;
    int32_t device_type, device_id, dimensions;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
};
struct dl_versioned {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    struct dl_tensor tensor;
};
enum { DL_READ_ONLY = 1 << 0, DL_COPIED = 1 << 1, DL_PADDED = 1 << 2 };

/* The capsule is left unconsumed, so it frees the tensor when it is itself freed. */
PyObject *read_dlpack(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const struct dl_versioned *const versioned =
        PyCapsule_IsValid(capsule, "dltensor_versioned")
            ? PyCapsule_GetPointer(capsule, "dltensor_versioned")
            : NULL;
    if (versioned && versioned->major != 1)
        return PyErr_Format(PyExc_BufferError, "DLPack %u is unknown", versioned->major);
    const struct dl_tensor *const tensor =
        versioned ? &versioned->tensor : PyCapsule_GetPointer(capsule, "dltensor");
    if (!tensor)
        return NULL;
    const uint64_t flags = versioned ? versioned->flags : 0;
    const int64_t bits = (flags & DL_PADDED ? 8 : tensor->bits) * tensor->lanes;
    int64_t count = 1;
    bool contiguous = true;
    for (int32_t i = tensor->dimensions - 1; i >= 0; count *= tensor->shape[i--])
        contiguous &= !tensor->strides || tensor->shape[i] == 1 || tensor->strides[i] == count;
    return Py_BuildValue("NLNN", PyLong_FromVoidPtr(tensor->data + tensor->byte_offset),
                         (long long)(count * bits + 7) / 8, PyBool_FromLong(contiguous || !count),
                         PyBool_FromLong(!(flags & (DL_READ_ONLY | DL_COPIED))));
}
