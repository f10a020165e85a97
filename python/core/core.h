/* weft._core: the calls of weft.h, and the lifetimes that Python code could not guarantee.
 * The GIL guards every field here. */
#ifndef CORE_H
#define CORE_H

#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>
#include <weft.h>

/* ---- module.c ---- */

/* What the package does in Python: see configure() in _core.pyi. */
extern struct hooks {
    PyObject *error, *export, *log;
} hooks;

/* Converters for "O&". Python's own cut off a number that is too large. */
int as_u32(PyObject *number, void *u32);
int as_u64(PyObject *number, void *u64);

PyObject *text_of(const char *text);
void object_free(PyObject *self);

/* These raise the exception for a weft_status, and return NULL. raise_error() takes over `text`. */
PyObject *raise_error(int status, PyObject *text, weft_peer peer, bool uncertain);
PyObject *raise_last_error(int status);
PyObject *none_or_raise(int status);

/* An exception cannot pass through weft, so one from a callback waits for the call's end. */
void run_callback(PyObject *callback, PyObject *arguments);
bool raise_deferred(void);

/* ---- log.c ---- */

void log_queue(enum weft_log_level level, const char *text, void *context);
void log_flush(void);

/* ---- memory.c ---- */

enum { ON_HOST = -1 };

/* Contiguous bytes, which stay in place while this object lives. */
typedef struct {
    PyObject ob_base;
    void *base;
    size_t length;
    int device;      /* a CUDA device, or ON_HOST */
    PyObject *owner; /* or else `view` holds them */
    Py_buffer view;
} Memory;

extern PyType_Spec memory_spec;
extern PyTypeObject *memory_type;

Memory *memory_of(PyObject *object, bool writable);
int memory_register(weft_endpoint *handle, const Memory *memory, uint32_t access, weft_peer peer,
                    weft_key *key);
PyObject *read_dlpack(PyObject *module, PyObject *capsule);

/* ---- endpoint.c ---- */

typedef struct {
    PyObject ob_base;
    weft_endpoint *handle; /* NULL once closing has begun */
    pthread_rwlock_t use;  /* read-locked by calls without the GIL, which closing must outwait */
    pid_t process;
    PyObject *pending; /* a dict whose keys are the unfinished operations, oldest first */
    PyObject *regions; /* a dict from keys to Memory */
    PyObject *on_message, *on_event;
    unsigned long poller, handler; /* the threads that take events and run a handler, or 0 */
    struct waiter *followers;
    uint64_t activity; /* counts events and handled messages */
    char drained;      /* WEFT_EVENT_CLOSED has come */
} Endpoint;

extern PyType_Spec endpoint_spec;

/* These raise if the answer is no. */
bool endpoint_is_open(const Endpoint *endpoint);
bool endpoint_may_wait(const Endpoint *endpoint);

/* ---- operation.c ---- */

typedef struct {
    PyObject ob_base;
    Endpoint *endpoint;
    Memory *memory;  /* held until it is done */
    weft_key region; /* tells weft that the memory is a GPU's, or 0 */
    PyObject *data;  /* the bytes that a receive without a buffer fills */
    PyObject *callback, *explanation;
    weft_event event;
    char done;
} Operation;

extern PyType_Spec operation_spec;
extern PyTypeObject *operation_type;

/* Methods of an endpoint. */
PyObject *start_send(PyObject *self, PyObject *arguments);
PyObject *start_receive(PyObject *self, PyObject *arguments);
PyObject *start_put(PyObject *self, PyObject *arguments);
PyObject *start_get(PyObject *self, PyObject *arguments);
PyObject *start_atomic(PyObject *self, PyObject *arguments);
PyObject *start_flush(PyObject *self, PyObject *arguments);

void operation_complete(Operation *operation, const weft_event *event, PyObject *explanation);

/* ---- progress.c ---- */

/* Converts None or seconds from now to a time of the monotonic clock, as a double. */
int as_deadline(PyObject *timeout, void *deadline);

/* How long to wait before looking for signals and log lines again. 0 at the deadline. */
int slice_ms(double deadline);

/* A call of weft without the GIL, on an open endpoint. */
struct call {
    Endpoint *endpoint;
    weft_endpoint *handle;
    PyThreadState *thread;
};
struct call call_begin(Endpoint *endpoint);
void call_end(struct call call);

/* Passes on log lines. Returns true if a callback or a signal's handler has raised. */
bool is_interrupted(void);

bool is_in_handler(const Endpoint *endpoint);
void on_active_message(weft_endpoint *handle, const weft_event *message, const void *data);
void wake_followers(Endpoint *endpoint);

/* A forked child has none of the threads that were waiting. */
void forget_parents_threads(Endpoint *endpoint);

enum outcome { RAISED, EXPIRED, READY };

/* Waits for the operation or, if that is NULL, for any event or message. */
enum outcome progress_wait(Endpoint *endpoint, const Operation *operation, double deadline,
                           bool interruptible);

#endif
