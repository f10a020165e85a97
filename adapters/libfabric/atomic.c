/* Atomics on one integer of 32 or 64 bits, from which Open MPI 5 builds its one-sided calls. An
 * operation that weft lacks is emulated by a loop of compare-swaps. Later atomics to that peer wait
 * for the loop to end; weft itself keeps all others in order. */
#include "adapter.h"

/* The data of an atomic's operation. */
struct atomic {
    void *result;
    weft_key key;
    uint64_t offset, operand, expected;
    size_t width;
    enum fi_op op;
    bool is_signed;
};

/* `form` is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC. Returns the integer's size, or 0. */
static size_t width_of(enum fi_datatype type, enum fi_op op, uint64_t form)
{
    const bool known = form == FI_COMPARE_ATOMIC
                           ? op == FI_CSWAP
                           : op <= FI_ATOMIC_WRITE && (form || op != FI_ATOMIC_READ);
    if (known && (type == FI_INT32 || type == FI_UINT32))
        return sizeof(uint32_t);
    return known && (type == FI_INT64 || type == FI_UINT64) ? sizeof(uint64_t) : 0;
}

static bool is_emulated(enum fi_op op)
{
    return op != FI_SUM && op != FI_ATOMIC_READ && op != FI_ATOMIC_WRITE && op != FI_CSWAP;
}

/* The value to swap in, computed from the value that the target is expected to hold. */
static uint64_t new_value(const struct atomic *atomic)
{
    const uint64_t old = atomic->expected, operand = atomic->operand;
    const uint64_t sign = (uint64_t)atomic->is_signed << (8 * atomic->width - 1);
    const bool less = (operand ^ sign) < (old ^ sign);
    const uint64_t values[] = {
        [FI_MIN] = less ? operand : old, [FI_MAX] = less ? old : operand,
        [FI_PROD] = old * operand,       [FI_LOR] = old || operand,
        [FI_LAND] = old && operand,      [FI_LXOR] = !old != !operand,
        [FI_BOR] = old | operand,        [FI_BAND] = old & operand,
        [FI_BXOR] = old ^ operand,
    };
    return atomic->width == sizeof old ? values[atomic->op] : (uint32_t)values[atomic->op];
}

static int post(struct endpoint *endpoint, struct operation *operation)
{
    const struct atomic *const atomic = (const struct atomic *)operation->data;
    const bool wide = atomic->width == sizeof(uint64_t), emulated = is_emulated(atomic->op);
    weft_atomic_op op = wide ? WEFT_ADD64 : WEFT_ADD32;
    if (emulated || atomic->op == FI_CSWAP)
        op = wide ? WEFT_COMPARE_SWAP64 : WEFT_COMPARE_SWAP32;
    else if (atomic->op == FI_ATOMIC_WRITE)
        op = wide ? WEFT_SWAP64 : WEFT_SWAP32;
    return weft_atomic(endpoint->weft, operation->peer, atomic->key, atomic->offset, op,
                       emulated ? new_value(atomic) : atomic->operand, atomic->expected, NULL, NULL,
                       operation);
}

static struct operation *first_ordered(struct operation *from, weft_peer peer)
{
    while (from && from->peer != peer)
        from = TAILQ_NEXT(from, list_node);
    return from;
}

static bool is_loop(const struct operation *operation)
{
    return is_emulated(((const struct atomic *)operation->data)->op);
}

static void move(struct operation *operation, struct operations *from, struct operations *to)
{
    TAILQ_REMOVE(from, operation, list_node);
    TAILQ_INSERT_TAIL(to, operation, list_node);
}

static int post_in_order(struct endpoint *endpoint, struct operation *operation)
{
    const bool waits = first_ordered(TAILQ_FIRST(&endpoint->ordered_atomics), operation->peer);
    const int status = waits ? WEFT_OK : post(endpoint, operation);
    if (status == WEFT_OK && (waits || is_loop(operation)))
        move(operation, &endpoint->transmits, &endpoint->ordered_atomics);
    return status;
}

/* Starts the atomics that were queued behind this loop, up to the next emulated one. */
static void end_loop(struct endpoint *endpoint, struct operation *loop)
{
    struct operation *next = TAILQ_NEXT(loop, list_node);
    move(loop, &endpoint->ordered_atomics, &endpoint->transmits);
    for (struct operation *at; (at = first_ordered(next, loop->peer));) {
        const int status = post(endpoint, at);
        if (status == WEFT_OK && is_loop(at))
            return;
        next = TAILQ_NEXT(at, list_node);
        move(at, &endpoint->ordered_atomics, &endpoint->transmits);
        if (status != WEFT_OK) {
            operation_report(endpoint, at, &(weft_event){.status = status}, NULL);
            operation_free(endpoint, at);
        }
    }
}

static void atomic_finish(struct endpoint *endpoint, struct operation *operation,
                          const weft_event *answer)
{
    weft_event event = *answer;
    struct atomic *const atomic = (struct atomic *)operation->data;
    const uint32_t narrow = (uint32_t)event.value;
    if (event.status == WEFT_OK && is_emulated(atomic->op) && event.value != atomic->expected) {
        atomic->expected = event.value;
        event.status = post(endpoint, operation);
        if (event.status == WEFT_OK)
            return;
    }
    if (event.status == WEFT_OK && atomic->result)
        memcpy(atomic->result,
               atomic->width == sizeof narrow ? (const void *)&narrow : &event.value,
               atomic->width);
    operation_report(endpoint, operation, &event, NULL);
    if (is_loop(operation))
        end_loop(endpoint, operation);
    operation_free(endpoint, operation);
}

static uint64_t load(const struct fi_ioc *integer, size_t width)
{
    union {
        uint32_t narrow;
        uint64_t wide;
    } value = {.wide = 0};
    memcpy(&value, integer->addr, width);
    return width == sizeof value.wide ? value.wide : value.narrow;
}

static bool is_single(const struct fi_ioc *list, size_t count)
{
    return count == 1 && list->count == 1 && list->addr;
}

/* `compare` and `result` are single integers, or NULL where the form has none. */
static int start_locked(struct endpoint *endpoint, const struct fi_msg_atomic *message,
                        const struct fi_ioc *compare, const struct fi_ioc *result, uint64_t flags)
{
    const size_t width = width_of(message->datatype, message->op,
                                  compare  ? FI_COMPARE_ATOMIC
                                  : result ? FI_FETCH_ATOMIC
                                           : 0);
    const bool reads = message->op == FI_ATOMIC_READ;
    weft_peer peer;
    if (width == 0)
        return -FI_EOPNOTSUPP;
    if (message->rma_iov_count != 1 || message->rma_iov->count != 1 ||
        (!reads && !is_single(message->msg_iov, message->iov_count)))
        return -FI_EMSGSIZE;
    const int error = flags & FI_REMOTE_CQ_DATA
                          ? -FI_EBADFLAGS
                          : transmit_prepare(endpoint, message->addr, flags, &peer);
    if (error != 0)
        return error;
    struct operation *const operation = operation_create(
        endpoint, result ? READING : WRITING, FI_ATOMIC | (result ? FI_READ : FI_WRITE), flags,
        sizeof(struct atomic), message->context);
    if (!operation)
        return -FI_ENOMEM;
    operation->finish = atomic_finish;
    operation->peer = peer;
    *(struct atomic *)operation->data = (struct atomic){
        .result = result ? result->addr : NULL,
        .key = message->rma_iov->key,
        .offset = message->rma_iov->addr,
        .operand = reads ? 0 : load(message->msg_iov, width),
        .expected = compare ? load(compare, width) : 0,
        .width = width,
        .op = message->op,
        .is_signed = message->datatype == FI_INT32 || message->datatype == FI_INT64,
    };
    return operation_started(endpoint, operation, post_in_order(endpoint, operation));
}

static ssize_t start(struct fid_ep *fid, const struct fi_msg_atomic *message,
                     const struct fi_ioc *compare, const struct fi_ioc *result, uint64_t flags)
{
    struct endpoint *const endpoint = endpoint_of(fid);
    lock(endpoint->domain);
    return unlock(endpoint->domain, start_locked(endpoint, message, compare, result, flags));
}

/* ---- Without a result ---- */

static ssize_t applymsg(struct fid_ep *fid, const struct fi_msg_atomic *message, uint64_t flags)
{
    return start(fid, message, NULL, NULL, flags);
}

static ssize_t applyv(struct fid_ep *fid, const struct fi_ioc *operands, void **desc, size_t count,
                      fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype type,
                      enum fi_op op, void *context)
{
    const struct fi_rma_ioc remote = {offset, 1, key};
    const struct fi_msg_atomic message = {operands, desc, count, to, &remote, 1, type, op, context};
    return applymsg(fid, &message, endpoint_of(fid)->transmit_flags);
}

static ssize_t apply(struct fid_ep *fid, const void *operand, size_t count, void *desc,
                     fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype type,
                     enum fi_op op, void *context)
{
    return applyv(fid, &(struct fi_ioc){(void *)operand, count}, NULL, 1, to, offset, key, type, op,
                  context);
}

static ssize_t inject(struct fid_ep *fid, const void *operand, size_t count, fi_addr_t to,
                      uint64_t offset, uint64_t key, enum fi_datatype type, enum fi_op op)
{
    const struct fi_ioc operands = {(void *)operand, count};
    const struct fi_rma_ioc remote = {offset, 1, key};
    const struct fi_msg_atomic message = {&operands, NULL, 1, to, &remote, 1, type, op};
    return applymsg(fid, &message, INJECTED);
}

/* ---- Fetching ---- */

static ssize_t fetchmsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
                        struct fi_ioc *results, void **result_desc, size_t result_count,
                        uint64_t flags)
{
    return is_single(results, result_count) ? start(fid, message, NULL, results, flags)
                                            : -FI_EMSGSIZE;
}

static ssize_t fetchv(struct fid_ep *fid, const struct fi_ioc *operands, void **desc, size_t count,
                      struct fi_ioc *results, void **result_desc, size_t result_count, fi_addr_t to,
                      uint64_t offset, uint64_t key, enum fi_datatype type, enum fi_op op,
                      void *context)
{
    const struct fi_rma_ioc remote = {offset, 1, key};
    const struct fi_msg_atomic message = {operands, desc, count, to, &remote, 1, type, op, context};
    return fetchmsg(fid, &message, results, NULL, result_count, endpoint_of(fid)->transmit_flags);
}

static ssize_t fetch(struct fid_ep *fid, const void *operand, size_t count, void *desc,
                     void *result, void *result_desc, fi_addr_t to, uint64_t offset, uint64_t key,
                     enum fi_datatype type, enum fi_op op, void *context)
{
    return fetchv(fid, &(struct fi_ioc){(void *)operand, count}, NULL, 1,
                  &(struct fi_ioc){result, count}, NULL, 1, to, offset, key, type, op, context);
}

/* ---- Comparing ---- */

static ssize_t comparemsg(struct fid_ep *fid, const struct fi_msg_atomic *message,
                          const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
                          struct fi_ioc *results, void **result_desc, size_t result_count,
                          uint64_t flags)
{
    if (!is_single(compares, compare_count) || !is_single(results, result_count))
        return -FI_EMSGSIZE;
    return start(fid, message, compares, results, flags);
}

static ssize_t comparev(struct fid_ep *fid, const struct fi_ioc *operands, void **desc,
                        size_t count, const struct fi_ioc *compares, void **compare_desc,
                        size_t compare_count, struct fi_ioc *results, void **result_desc,
                        size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key,
                        enum fi_datatype type, enum fi_op op, void *context)
{
    const struct fi_rma_ioc remote = {offset, 1, key};
    const struct fi_msg_atomic message = {operands, desc, count, to, &remote, 1, type, op, context};
    return comparemsg(fid, &message, compares, NULL, compare_count, results, NULL, result_count,
                      endpoint_of(fid)->transmit_flags);
}

static ssize_t compare_one(struct fid_ep *fid, const void *operand, size_t count, void *desc,
                           const void *compare, void *compare_desc, void *result, void *result_desc,
                           fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype type,
                           enum fi_op op, void *context)
{
    return comparev(fid, &(struct fi_ioc){(void *)operand, count}, NULL, 1,
                    &(struct fi_ioc){(void *)compare, count}, NULL, 1,
                    &(struct fi_ioc){result, count}, NULL, 1, to, offset, key, type, op, context);
}

/* ---- Asking what is supported ---- */

static int count_for(enum fi_datatype type, enum fi_op op, uint64_t form, size_t *count)
{
    *count = width_of(type, op, form) > 0;
    return *count > 0 ? 0 : -FI_EOPNOTSUPP;
}

int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
                 struct fi_atomic_attr *attr, uint64_t flags)
{
    if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
        return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
    attr->size = width_of(type, op, flags);
    return count_for(type, op, flags, &attr->count);
}

static int apply_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return count_for(type, op, 0, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return count_for(type, op, FI_FETCH_ATOMIC, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
    return count_for(type, op, FI_COMPARE_ATOMIC, count);
}

struct fi_ops_atomic atomic_ops = {
    sizeof atomic_ops, apply,       applyv,   applymsg,   inject,      fetch,       fetchv,
    fetchmsg,          compare_one, comparev, comparemsg, apply_valid, fetch_valid, compare_valid};
