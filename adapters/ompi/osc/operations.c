/* Put, get and the accumulate calls, at their origin. */
#include "layouts.h"

#include <sys/param.h>

/* The most pending replies for one target. This bounds the copies that weft holds for it to a few
 * MiB. */
enum { PENDING_MAX = 128 };

/* Every call in one form. Absent buffers have no type. */
struct call {
    struct buffer origin, result, target;
    int rank;
    ptrdiff_t displacement;
    MPI_Op op;            /* NULL for a put or get */
    const void *compare;  /* for a compare-and-swap */
    MPI_Request *request; /* or NULL */
};

/* The state of a call that completes after it has returned. */
struct transfer {
    struct completion completion;
    struct window *window;
    int rank;
    uint32_t references; /* the call, and each reply, put or get that it waits for */
    MPI_Request request;
    ompi_datatype_t *result_type; /* or NULL */
    opal_convertor_t result;
};

/* ---- Transfers ---- */

static void transfer_release(struct transfer *transfer)
{
    if (!transfer || --transfer->references > 0)
        return;
    transfer->window->members[transfer->rank].transfers--;
    transfer->window->transfers--;
    if (transfer->result_type) {
        OBJ_DESTRUCT(&transfer->result);
        OMPI_DATATYPE_RELEASE(transfer->result_type);
    }
    if (transfer->request != MPI_REQUEST_NULL)
        PMPI_Grequest_complete(transfer->request);
    free(transfer);
}

/* Takes a reply's data, which is empty if its request was refused. */
static void transfer_fetched(uint64_t tag, struct iovec data)
{
    struct transfer *const transfer = pointer_from(tag);
    size_t length = data.iov_len;
    if (length > 0 && opal_convertor_unpack(&transfer->result, &data, &(uint32_t){1}, &length) < 0)
        abort_job("Open MPI could not unpack a datatype.");
    transfer_release(transfer);
}

/* Runs on one of the program's threads, so it may call Open MPI. */
void on_reply(weft_endpoint *weft, const weft_event *message, const void *data)
{
    (void)weft;
    const struct reply *const reply = data;
    struct window *const window = pointer_from(reply->window);
    struct member *const member = &window->members[reply->target];
    pthread_mutex_lock(&window->mutex);
    if (reply->kind == REPLY_LOCKED) {
        member->access = ACCESS_LOCKED;
    } else if (reply->kind == REPLY_GLOBALLY_LOCKED) {
        window->global_grants++;
    } else if (reply->kind == REPLY_POSTED) {
        member->posts++;
    } else {
        if (reply->kind == REPLY_REFUSED)
            window->error = MPI_ERR_RMA_RANGE;
        if (message->tag)
            transfer_fetched(message->tag,
                             (struct iovec){(void *)(reply + 1), message->length - sizeof *reply});
        pending_remove(window, (int)reply->target);
    }
    pthread_mutex_unlock(&window->mutex);
}

static void on_rdma_completed(struct completion *completion, int status)
{
    struct transfer *const transfer = (struct transfer *)completion;
    struct window *const window = transfer->window;
    pthread_mutex_lock(&window->mutex);
    if (status != OPAL_SUCCESS)
        window->error = status;
    pending_remove(window, transfer->rank);
    transfer_release(transfer);
    pthread_mutex_unlock(&window->mutex);
}

static struct transfer *transfer_create(struct window *window, const struct call *call)
{
    struct transfer *const transfer = must_have(malloc(sizeof *transfer));
    transfer->completion.run = on_rdma_completed;
    transfer->window = window;
    transfer->rank = call->rank;
    window->members[call->rank].transfers++;
    window->transfers++;
    transfer->references = 1;
    transfer->request = MPI_REQUEST_NULL;
    transfer->result_type = call->result.type;
    if (call->result.type) {
        OMPI_DATATYPE_RETAIN(call->result.type); /* the program may free it now */
        convertor_open(&transfer->result, call->result, FOR_RECEIVING);
    }
    if (call->request) {
        if (PMPI_Grequest_start(NULL, NULL, NULL, NULL, call->request) != MPI_SUCCESS)
            abort_job("out of memory.");
        transfer->request = *call->request;
    }
    return transfer;
}

/* ---- Starting a call ---- */

/* Uses weft's own put or get, if the data is contiguous at both ends. */
static bool try_rdma(struct window *window, const struct call *call, struct packer *origin,
                     struct transfer *transfer, size_t length)
{
    const weft_key key = window->records[call->rank].key;
    const struct buffer target = call->target;
    void *block;
    if (call->op || !key || !ompi_datatype_is_contiguous_memory_layout(target.type, target.count) ||
        !convertor_block(origin ? &origin->convertor : &transfer->result, &block))
        return false;
    const uint64_t offset = (uintptr_t)target.address + (uint64_t)target.type->super.true_lb;
    const weft_peer peer = member_peer(window, call->rank);
    transfer->references++;
    pending_add(window, call->rank);
    must(origin ? weft_put(window->weft, peer, key, offset, block, length, NULL, transfer)
                : weft_get(window->weft, peer, key, offset, block, length, NULL, transfer));
    return true;
}

/* An element is never split between requests, so each is changed atomically. */
static void send_requests(struct window *window, const struct call *call, struct request request,
                          struct packer *origin, struct transfer *transfer, size_t left,
                          size_t element)
{
    struct walker target;
    struct run runs[RUNS_MAX];
    size_t operands = origin ? buffer_size(call->origin) : 0;
    walker_open(&target, call->target);
    for (; left >= element; left -= request.length) {
        struct iovec parts[3];
        size_t count = 0, most = MIN(left, DATA_MAX);
        while (window->members[call->rank].pending >= PENDING_MAX)
            window_progress(window);
        /* MPI_Get_accumulate also fetches what lies beyond its operands. */
        if (origin && operands < element) {
            origin = NULL;
            request.kind = REQUEST_READ;
        }
        if (origin) {
            packer_fill(origin, element);
            most = MIN(most, origin->ready);
        }
        walker_take(&target, most - most % element, element, runs, &request);
        if (origin) {
            parts[count++] = packer_take(origin, request.length);
            operands -= request.length;
        }
        if (call->compare)
            parts[count++] = (struct iovec){(void *)call->compare, request.length};
        parts[count++] = (struct iovec){runs, request.run_count * sizeof *runs};
        if (request.fetches)
            transfer->references++;
        send_request(window, call->rank, request, request.fetches ? (uintptr_t)transfer : 0, parts,
                     count);
    }
    walker_close(&target);
}

/* Chooses what the target is to do, and the element size at which requests may be split. */
static int plan(const struct call *call, struct request *request, size_t *element)
{
    const ompi_datatype_t *const predefined =
        call->op ? ompi_datatype_get_single_predefined_type_from_args(call->target.type) : NULL;
    *element = predefined ? predefined->super.size : 1;
    request->fetches = call->result.type != NULL;
    request->kind = call->compare                          ? REQUEST_COMPARE_SWAP
                    : !call->origin.type                   ? REQUEST_READ
                    : !call->op || call->op == MPI_REPLACE ? REQUEST_WRITE
                                                           : REQUEST_REDUCE;
    return request->kind == REQUEST_REDUCE ? reduction_encode(call->op, predefined, request)
                                           : MPI_SUCCESS;
}

/* Turns the displacement into the target buffer's offset. */
static int locate(const struct window *window, struct call *call)
{
    const struct window_record *const record = &window->records[call->rank];
    const opal_datatype_t *const type = &call->target.type->super;
    const __int128 start = (__int128)call->displacement * record->unit;
    const __int128 reach = (__int128)(call->target.count - 1) * (type->ub - type->lb);
    call->target.address = pointer_from((uint64_t)start);
    return window->flavor == MPI_WIN_FLAVOR_DYNAMIC ||
                   (start + type->true_lb + MIN(reach, 0) >= 0 &&
                    start + type->true_ub + MAX(reach, 0) <= record->size)
               ? MPI_SUCCESS
               : MPI_ERR_RMA_RANGE;
}

/* As in a send and a receive, the buffer that is written may be the longer one. */
static size_t length_of(const struct call *call)
{
    return MIN(buffer_size(call->target),
               buffer_size(call->result.type ? call->result : call->origin));
}

static void transfer_data(struct window *window, const struct call *call, struct request request,
                          size_t length, size_t element)
{
    const bool is_large = length > DATA_MAX;
    struct transfer *const transfer =
        is_large || request.fetches || call->request ? transfer_create(window, call) : NULL;
    struct packer packer, *const origin = call->origin.type ? &packer : NULL;
    if (length > 0) {
        if (origin)
            packer_open(origin, call->origin);
        if (!is_large || !try_rdma(window, call, origin, transfer, length))
            send_requests(window, call, request, origin, transfer, length, element);
        if (origin)
            packer_close(origin);
    }
    transfer_release(transfer);
}

static int run(ompi_win_t *win, struct call call)
{
    struct window *const window = window_enter(win);
    struct request request = {0};
    size_t element = 1;
    if (call.op == MPI_NO_OP || (call.origin.type && buffer_size(call.origin) == 0))
        call.origin.type = NULL;
    const size_t length = call.origin.type || call.result.type ? length_of(&call) : 0;
    int status = epoch_await_access(window, call.rank);
    if (status == MPI_SUCCESS && length > 0)
        status = locate(window, &call);
    if (status == MPI_SUCCESS && length > 0)
        status = plan(&call, &request, &element);
    if (status == MPI_SUCCESS)
        transfer_data(window, &call, request, length, element);
    return window_leave(window, status);
}

/* ---- MPI's ten calls ---- */

static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type,
                           void *result, int result_count, ompi_datatype_t *result_type, int rank,
                           ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
                           MPI_Op op, ompi_win_t *win, MPI_Request *request)
{
    return run(win, (struct call){.origin = {origin, origin_count, origin_type},
                                  .result = {result, result_count, result_type},
                                  .target = {NULL, target_count, target_type},
                                  .rank = rank,
                                  .displacement = displacement,
                                  .op = op,
                                  .request = request});
}

static int get_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type,
                          void *result, int result_count, ompi_datatype_t *result_type, int rank,
                          ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
                          MPI_Op op, ompi_win_t *win)
{
    return rget_accumulate(origin, origin_count, origin_type, result, result_count, result_type,
                           rank, displacement, target_count, target_type, op, win, NULL);
}

static int raccumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
                       MPI_Op op, ompi_win_t *win, MPI_Request *request)
{
    return rget_accumulate(origin, origin_count, origin_type, NULL, 0, NULL, rank, displacement,
                           target_count, target_type, op, win, request);
}

static int accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                      ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
                      MPI_Op op, ompi_win_t *win)
{
    return raccumulate(origin, origin_count, origin_type, rank, displacement, target_count,
                       target_type, op, win, NULL);
}

static int rput(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
                ompi_win_t *win, MPI_Request *request)
{
    return raccumulate(origin, origin_count, origin_type, rank, displacement, target_count,
                       target_type, NULL, win, request);
}

static int put(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
               ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
               ompi_win_t *win)
{
    return rput(origin, origin_count, origin_type, rank, displacement, target_count, target_type,
                win, NULL);
}

static int rget(void *result, int result_count, ompi_datatype_t *result_type, int rank,
                ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
                ompi_win_t *win, MPI_Request *request)
{
    return rget_accumulate(NULL, 0, NULL, result, result_count, result_type, rank, displacement,
                           target_count, target_type, NULL, win, request);
}

static int get(void *result, int result_count, ompi_datatype_t *result_type, int rank,
               ptrdiff_t displacement, int target_count, ompi_datatype_t *target_type,
               ompi_win_t *win)
{
    return rget(result, result_count, result_type, rank, displacement, target_count, target_type,
                win, NULL);
}

static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                        ptrdiff_t displacement, MPI_Op op, ompi_win_t *win)
{
    return get_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op, win);
}

static int compare_and_swap(const void *origin, const void *compare, void *result,
                            ompi_datatype_t *type, int rank, ptrdiff_t displacement,
                            ompi_win_t *win)
{
    return run(win, (struct call){.origin = {origin, 1, type},
                                  .result = {result, 1, type},
                                  .target = {NULL, 1, type},
                                  .rank = rank,
                                  .displacement = displacement,
                                  .op = MPI_REPLACE,
                                  .compare = compare});
}

void operations_fill_module(ompi_osc_base_module_t *module)
{
    module->osc_put = put;
    module->osc_get = get;
    module->osc_accumulate = accumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_rput = rput;
    module->osc_rget = rget;
    module->osc_raccumulate = raccumulate;
    module->osc_rget_accumulate = rget_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
}
