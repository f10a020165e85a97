/* Accumulates of the pairs that have padding, such as MPI_DOUBLE_INT.
 *
 * osc/rdma and osc/sm take any contiguous bytes for an array of elements, and an element's size for
 * its extent. So they are right for a derived target type in which each contiguous piece is
 * exactly one pair. Other calls are rewritten to that form, and still take the component's lock.
 * MPI_SHORT_INT has its padding in the middle, so it goes as an integer with a user operation. */
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "corrections.h"

enum { ERR_COUNT = 2, ERR_TRUNCATE = 15, ERR_NO_MEM = 39 }; /* as in Open MPI's mpi.h */

typedef void user_function(void *operands, void *values, int *count, void **type);

static struct {
    void *short_int, *double_int, *long_int, *long_double_int, *int64;
    void *maxloc, *minloc, *replace, *no_op, *completed_request;
    void *(*predefined_type_of)(void *type);
    int (*copy)(const void *from, int count, void *type, void *to, int to_count, void *to_type);
    int (*type_size)(void *type, long long *size);
    int (*type_extent)(void *type, ptrdiff_t *lower_bound, ptrdiff_t *extent);
    int (*type_create)(int count, int length, const ptrdiff_t *offsets, void *old, void **type);
    int (*type_commit)(void **type), (*type_free)(void **type);
    int (*op_create)(user_function *function, int commutes, void **op), (*op_free)(void **op);
    int (*wait)(void **request, void *status);
    const int32_t *architecture;
    const struct class *convertor_class;
    void *(*convertor_create)(int32_t architecture, int32_t mode);
    int (*convertor_prepare)(void *convertor, void *type, size_t count, const void *base);
    int (*convertor_raw)(void *convertor, struct iovec *pieces, uint32_t *count, size_t *length);
} mpi;

bool import_pairs(void)
{
    return find_symbols((const struct import[]){
        {"ompi_mpi_short_int", &mpi.short_int},
        {"ompi_mpi_double_int", &mpi.double_int},
        {"ompi_mpi_long_int", &mpi.long_int},
        {"ompi_mpi_longdbl_int", &mpi.long_double_int},
        {"ompi_mpi_int64_t", &mpi.int64},
        {"ompi_mpi_op_maxloc", &mpi.maxloc},
        {"ompi_mpi_op_minloc", &mpi.minloc},
        {"ompi_mpi_op_replace", &mpi.replace},
        {"ompi_mpi_op_no_op", &mpi.no_op},
        {"ompi_request_empty", &mpi.completed_request},
        {"ompi_datatype_get_single_predefined_type_from_args", &mpi.predefined_type_of},
        {"ompi_datatype_sndrcv", &mpi.copy},
        {"PMPI_Type_size_x", &mpi.type_size},
        {"PMPI_Type_get_extent", &mpi.type_extent},
        {"PMPI_Type_create_hindexed_block", &mpi.type_create},
        {"PMPI_Type_commit", &mpi.type_commit},
        {"PMPI_Type_free", &mpi.type_free},
        {"PMPI_Op_create", &mpi.op_create},
        {"PMPI_Op_free", &mpi.op_free},
        {"PMPI_Wait", &mpi.wait},
        {"opal_local_arch", &mpi.architecture},
        {"opal_convertor_t_class", &mpi.convertor_class},
        {"opal_convertor_create", &mpi.convertor_create},
        {"opal_convertor_prepare_for_send", &mpi.convertor_prepare},
        {"opal_convertor_raw", &mpi.convertor_raw},
        {NULL, NULL},
    });
}

static size_t size_of(void *type)
{
    long long size = 0;
    mpi.type_size(type, &size);
    return (size_t)size;
}

/* A convertor lists the contiguous pieces of a buffer, here of one at address 0. */
static void *open_convertor(void *type, int count)
{
    void *const convertor = mpi.convertor_create(*mpi.architecture, 0);
    mpi.convertor_prepare(convertor, type, (size_t)count, NULL);
    return convertor;
}

static void close_convertor(void *convertor)
{
    mpi.convertor_class->destruct(convertor);
    free(convertor);
}

/* ---- The calls that need no rewriting ---- */

static bool is_padded_pair(const void *type)
{
    return type == mpi.short_int || type == mpi.double_int || type == mpi.long_int ||
           type == mpi.long_double_int;
}

static bool has_one_pair_in_each_piece(void *type, int count, void *pair)
{
    if (type == pair)
        return true;
    void *const convertor = open_convertor(type, count);
    const size_t size = size_of(pair);
    bool is_done = false, is_separate = true;
    while (!is_done && is_separate) {
        struct iovec pieces[64];
        uint32_t found = sizeof pieces / sizeof *pieces;
        is_done = mpi.convertor_raw(convertor, pieces, &found, &(size_t){0});
        for (uint32_t i = 0; i < found; i++)
            is_separate &= pieces[i].iov_len == size;
    }
    close_convertor(convertor);
    return is_separate;
}

/* osc/sm is also right if it only copies, or if both buffers are plain arrays. */
static bool suits_osc_sm(const struct accumulate *call, void *pair)
{
    const struct buffer *const origin = &call->origin;
    const struct target *const target = &call->target;
    if (call->op == mpi.no_op || call->op == mpi.replace)
        return true;
    if (origin->type == pair && target->type == pair)
        return origin->count <= target->count;
    const size_t length = (size_t)origin->count * size_of(origin->type);
    return pair != mpi.short_int && length > 0 &&
           length <= (size_t)target->count * size_of(target->type) &&
           has_one_pair_in_each_piece(origin->type, origin->count, pair) &&
           has_one_pair_in_each_piece(target->type, target->count, pair);
}

/* osc/rdma is also right for a single pair that has its padding at the end. */
static bool suits_osc_rdma(const struct accumulate *call, void *pair)
{
    return pair != mpi.short_int && call->target.type == pair && call->target.count == 1 &&
           (call->op == mpi.no_op || (call->origin.type == pair && call->origin.count == 1)) &&
           (!call->result.type || (call->result.type == pair && call->result.count == 1));
}

bool mishandles_pairs(const struct accumulate *call, bool is_osc_sm)
{
    void *const pair = mpi.predefined_type_of(call->target.type);
    return is_padded_pair(pair) && !(is_osc_sm ? suits_osc_sm : suits_osc_rdma)(call, pair);
}

/* ---- The operations on MPI_SHORT_INT ---- */

/* Packed, since a window may hold it at any address. */
struct __attribute__((packed)) short_int {
    short value, padding;
    int index;
};

/* The sign is 1 to keep the greater value, -1 to keep the lesser, and 0 to replace. */
static void combine(const struct short_int *from, struct short_int *to, int count, int sign)
{
    for (; count > 0; count--, from++, to++) {
        const int gain = sign * (from->value - to->value);
        if (sign == 0 || gain > 0 || (gain == 0 && from->index < to->index)) {
            to->value = from->value;
            to->index = from->index;
        }
    }
}

static void maxloc(void *operands, void *values, int *count, void **type)
{
    (void)type;
    combine(operands, values, *count, 1);
}

static void minloc(void *operands, void *values, int *count, void **type)
{
    (void)type;
    combine(operands, values, *count, -1);
}

static void replace(void *operands, void *values, int *count, void **type)
{
    (void)type;
    combine(operands, values, *count, 0);
}

/* ---- Rewriting a call ---- */

struct pairs {
    void *type;
    size_t size, extent;
    size_t count, operand_count; /* the target may have more pairs than the origin */
    ptrdiff_t *offsets;          /* in the target */
    char *operands, *results;    /* plain arrays */
};

static void find_offsets(const struct target *target, const struct pairs *pairs)
{
    void *const convertor = open_convertor(target->type, target->count);
    size_t passed = 0, found = 0; /* bytes, and pairs */
    while (found < pairs->count) {
        struct iovec pieces[64];
        uint32_t count = sizeof pieces / sizeof *pieces;
        mpi.convertor_raw(convertor, pieces, &count, &(size_t){0});
        for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
            for (; found * pairs->size < passed + piece->iov_len; found++)
                pairs->offsets[found] =
                    (ptrdiff_t)((uintptr_t)piece->iov_base + found * pairs->size - passed);
            passed += piece->iov_len;
        }
    }
    close_convertor(convertor);
}

/* A pair that touches the one before would share its contiguous piece, so it starts a new call. */
static size_t end_of_call(const struct pairs *pairs, size_t first, size_t limit)
{
    size_t end = first + 1;
    while (end < limit && pairs->offsets[end] != pairs->offsets[end - 1] + (ptrdiff_t)pairs->size)
        end++;
    return end;
}

/* Waits for each call, since the arrays are temporary. osc/rdma waits for the target anyway. */
static int accumulate_range(struct accumulate call, const struct pairs *pairs, size_t first,
                            size_t limit)
{
    void *const element = pairs->type == mpi.short_int ? mpi.int64 : pairs->type;
    void *request;
    int status = 0;
    call.request = &request;
    call.target.count = 1;
    for (size_t end; first < limit && status == 0; first = end) {
        end = end_of_call(pairs, first, limit);
        const int count = (int)(end - first);
        call.origin = (struct buffer){pairs->operands + first * pairs->extent, count, element};
        if (call.result.type)
            call.result = (struct buffer){pairs->results + first * pairs->extent, count, element};
        status = mpi.type_create(count, 1, pairs->offsets + first, element, &call.target.type);
        if (status != 0)
            break;
        if ((status = mpi.type_commit(&call.target.type)) == 0 &&
            (status = forward_accumulate(call)) == 0)
            status = mpi.wait(&request, NULL);
        mpi.type_free(&call.target.type);
    }
    return status;
}

static int apply_operands(struct accumulate call, const struct pairs *pairs)
{
    int status = mpi.copy(call.origin.address, call.origin.count, call.origin.type, pairs->operands,
                          (int)pairs->operand_count, pairs->type);
    if (status != 0)
        return status;
    if (pairs->type != mpi.short_int)
        return accumulate_range(call, pairs, 0, pairs->operand_count);
    user_function *const function = call.op == mpi.maxloc   ? maxloc
                                    : call.op == mpi.minloc ? minloc
                                                            : replace;
    if ((status = mpi.op_create(function, false, &call.op)) != 0)
        return status;
    status = accumulate_range(call, pairs, 0, pairs->operand_count);
    mpi.op_free(&call.op);
    return status;
}

static int apply(struct accumulate call, const struct pairs *pairs)
{
    find_offsets(&call.target, pairs);
    int status = pairs->operand_count > 0 ? apply_operands(call, pairs) : 0;
    if (status != 0 || !call.result.type)
        return status;
    call.op = mpi.no_op;
    if ((status = accumulate_range(call, pairs, pairs->operand_count, pairs->count)) != 0)
        return status;
    return mpi.copy(pairs->results, (int)pairs->count, pairs->type, call.result.address,
                    call.result.count, call.result.type);
}

int accumulate_pairs(const struct accumulate *call)
{
    struct pairs pairs = {.type = mpi.predefined_type_of(call->target.type)};
    ptrdiff_t extent = 0;
    mpi.type_extent(pairs.type, &(ptrdiff_t){0}, &extent);
    pairs.extent = (size_t)extent;
    pairs.size = size_of(pairs.type);
    pairs.count = (size_t)call->target.count * size_of(call->target.type) / pairs.size;
    if (call->op != mpi.no_op)
        pairs.operand_count = (size_t)call->origin.count * size_of(call->origin.type) / pairs.size;
    if (pairs.count == 0)
        return forward_accumulate(*call);
    if (pairs.count > INT_MAX)
        return ERR_COUNT;
    if (pairs.operand_count > pairs.count)
        return ERR_TRUNCATE;
    pairs.offsets = calloc(pairs.count, sizeof *pairs.offsets);
    pairs.operands = calloc(pairs.count, pairs.extent);
    pairs.results = calloc(pairs.count, pairs.extent);
    const int status =
        pairs.offsets && pairs.operands && pairs.results ? apply(*call, &pairs) : ERR_NO_MEM;
    free(pairs.offsets);
    free(pairs.operands);
    free(pairs.results);
    if (call->request)
        *call->request = mpi.completed_request;
    return status;
}
