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
    PyTypeObject *message, *status;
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

/* ---- interrupt.c ---- */

extern PyType_Spec call_spec;
bool interrupts_init(void);

/* The last two take over the exception that the first returns. raise_again() returns NULL. */
PyObject *take_exception(void);
PyObject *raise_again(PyObject *exception);
void defer(PyObject *exception);

/* A call that may have run a callback ends with one of these. Inside a callback they do nothing.
 * The first raises what was deferred. The second is for a call that has taken effect: it passes on
 * `result`, or NULL and its error, and the exception comes after the program has got that. */
bool raise_deferred(void);
PyObject *raise_later(PyObject *result);

/* A shielded callback runs to its end, and interrupts are deferred. That costs system calls. */
enum shielding { UNSHIELDED, SHIELDED };

/* An exception cannot pass through weft, so run_callback() defers it. Both take over `arguments`,
 * which is NULL if making them has raised. */
void run_callback(PyObject *callback, PyObject *arguments, enum shielding shielding);
PyObject *call_shielded(PyObject *function, PyObject *arguments);

/* Calls the program's handler for a signal, and in a callback defers what it raises. */
PyObject *run_signal_handler(PyObject *handler, PyObject *arguments);

/* ---- signals.c, for the main thread only ---- */

bool signals_init(void);
void signals_wrap(void);
void signals_unwrap(void);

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
    PyObject *release; /* called at the end, unless it is NULL */
} Memory;

extern PyType_Spec memory_spec;
extern PyTypeObject *memory_type;

/* `lasting` says that the program goes on while weft uses the memory. */
Memory *memory_of(PyObject *object, bool writable, bool lasting);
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
    PyObject *mapped; /* a list of the Memory of former regions that a peer may still have mapped */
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

/* The endpoint then holds the memory. `key` is as for memory_register(). Raises if it fails. */
bool endpoint_add_region(Endpoint *endpoint, Memory *memory, uint32_t access, weft_peer peer,
                         weft_key *key);

/* Returns a weft_status. It may wait for a peer, without the GIL. After a failure, the memory is
 * held until the endpoint closes. */
int endpoint_remove_region(Endpoint *endpoint, weft_key key);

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
    bool is_atomic;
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

/* Leaves the operation's region to the caller. */
void operation_complete(Operation *operation, const weft_event *event, PyObject *explanation);

/* ---- context.c ---- */

extern PyType_Spec request_spec, closeable_spec;

/* ---- progress.c ---- */

/* Python runs signal handlers only between waits, and no signal need reach the waiting thread.
 * Queued log lines have no other way out either. */
enum { SLICE_MS = 100 };

/* The monotonic clock, in seconds. */
double now(void);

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
