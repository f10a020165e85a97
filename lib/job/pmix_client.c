/* libweft-pmix.so: the only code that calls libpmix. */
#include "pmix_client.h"

#include <pmix.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* PMIx reads the arguments of a request until it answers. */
struct call {
    struct pmix_request request;
    pmix_proc_t process;
    pmix_key_t key;
    pmix_info_t option;
};

static pmix_proc_t self;
static pmix_status_t connection;
static pid_t owner;

static const char *failure_of(pmix_status_t status)
{
    return status == PMIX_SUCCESS ? NULL : PMIx_Error_string(status);
}

/* At exit, not at weft_close: PMIx cannot be started twice, and MPI_Init may still follow. A
 * process that fails does not finalize, so that the launcher sees the failure. */
static void finalize(int status, void *unused)
{
    (void)unused;
    if (status == 0 && getpid() == owner)
        PMIx_Finalize(NULL, 0);
}

/* PMIx_Init is reference counted. It starts a thread, which must not get the program's signals. */
static void initialize(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    connection = PMIx_Init(&self, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    owner = getpid();
    if (connection == PMIX_SUCCESS)
        on_exit(finalize, NULL);
}

static pmix_status_t get_number(pmix_rank_t rank, const char *key, uint32_t *number)
{
    pmix_proc_t process = self;
    pmix_value_t *value = NULL;
    process.rank = rank;
    const pmix_status_t status = PMIx_Get(&process, key, NULL, 0, &value);
    if (status != PMIX_SUCCESS)
        return status;
    const pmix_data_type_t type = value->type;
    *number = type == PMIX_UINT16 ? value->data.uint16 : value->data.uint32;
    PMIX_VALUE_RELEASE(value);
    return type == PMIX_UINT16 || type == PMIX_UINT32 ? PMIX_SUCCESS : PMIX_ERR_TYPE_MISMATCH;
}

static const char *client_open(weft_job *job, bool *used_before)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *used_before = PMIx_Initialized();
    pthread_once(&once, initialize);
    if (owner != getpid())
        return "the connection belongs to the parent process";
    pmix_status_t status = connection;
    job->rank = self.rank;
    if (status == PMIX_SUCCESS)
        status = get_number(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, &job->size);
    if (status == PMIX_SUCCESS)
        status = get_number(PMIX_RANK_WILDCARD, PMIX_LOCAL_SIZE, &job->local_size);
    if (status == PMIX_SUCCESS)
        status = get_number(self.rank, PMIX_LOCAL_RANK, &job->local_rank);
    return failure_of(status);
}

static const char *client_publish(const char *name, const void *bytes, size_t length)
{
    pmix_key_t key;
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)bytes, length}};
    (void)snprintf(key, sizeof key, "%s", name);
    const pmix_status_t status = PMIx_Put(PMIX_GLOBAL, key, &value);
    return failure_of(status == PMIX_SUCCESS ? PMIx_Commit() : status);
}

static struct call *call_create(pmix_rank_t rank, const char *option, pmix_value_t value)
{
    struct call *const call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    atomic_init(&call->request.users, 2);
    sem_init(&call->request.done, 0, 0);
    call->process = self;
    call->process.rank = rank;
    (void)snprintf(call->option.key, sizeof call->option.key, "%s", option);
    call->option.value = value;
    return call;
}

static void on_done(pmix_status_t status, void *argument)
{
    struct pmix_request *const request = argument;
    request->failure = failure_of(status);
    sem_post(&request->done);
    pmix_request_release(request);
}

static void on_value(pmix_status_t status, pmix_value_t *value, void *argument)
{
    struct pmix_request *const request = argument;
    if (status == PMIX_SUCCESS &&
        (!value || value->type != PMIX_BYTE_OBJECT || value->data.bo.size > sizeof request->bytes))
        status = PMIX_ERR_TYPE_MISMATCH;
    if (status == PMIX_SUCCESS && value->data.bo.size > 0) {
        request->length = value->data.bo.size;
        memcpy(request->bytes, value->data.bo.bytes, request->length);
    }
    on_done(status, request);
}

/* Only a request that was accepted gets its callback. */
static struct pmix_request *submitted(struct call *call, pmix_status_t status)
{
    if (status != PMIX_SUCCESS)
        on_done(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, &call->request);
    return &call->request;
}

static struct pmix_request *client_fence(bool collect)
{
    struct call *const call = call_create(PMIX_RANK_WILDCARD, PMIX_COLLECT_DATA,
                                          (pmix_value_t){.type = PMIX_BOOL, .data.flag = collect});
    if (!call)
        return NULL;
    return submitted(call, PMIx_Fence_nb(&call->process, 1, &call->option, 1, on_done, call));
}

static struct pmix_request *client_get(uint32_t rank, const char *key, int seconds)
{
    struct call *const call =
        call_create(rank, PMIX_TIMEOUT, (pmix_value_t){.type = PMIX_INT, .data.integer = seconds});
    if (!call)
        return NULL;
    (void)snprintf(call->key, sizeof call->key, "%s", key);
    return submitted(call,
                     PMIx_Get_nb(&call->process, call->key, &call->option, 1, on_value, call));
}

WEFT_API const struct pmix_client weft_pmix_client = {
    PMIX_CLIENT_VERSION, client_open, client_publish, client_fence, client_get,
};
