/* Streams, events and copies. Only one thread at a time may use a stream, as in weft. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "private.h"

enum { QUERIES_TOO_EARLY = 2, STREAM_DEPTH = 1024 };

struct copy {
    struct copy *next;
    struct allocation *target, *source;
    uint8_t *to, *from;
    size_t length;
};

struct CUstream_st {
    CUcontext context;
    struct copy *first, *last;
    uint64_t started, ended;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream;
    uint64_t copies; /* that the stream had started */
    int queries;
};

static void run_until(CUstream stream, uint64_t copies)
{
    for (; stream->ended < copies; stream->ended++) {
        struct copy *const copy = stream->first;
        stream->first = copy->next;
        if (!stand_in.fails_copies)
            memcpy(copy->to, copy->from, copy->length);
        copy->target->copies--;
        copy->source->copies--;
        stand_in.in_flight--;
        free(copy);
    }
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    *stream = calloc(1, sizeof **stream);
    REQUIRE(*stream && flags == CU_STREAM_NON_BLOCKING);
    (*stream)->context = current_context();
    stand_in.objects++;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    REQUIRE(stream->context == current_context() && !stream->first);
    free(stream);
    stand_in.objects--;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    REQUIRE(stream->context == context_beside_capture());
    stand_in.waits++;
    while (stand_in.holds_copies)
        usleep(1000);
    run_until(stream, stream->started);
    return stand_in.fails_copies ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    current_context();
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    REQUIRE(*event && flags == CU_EVENT_DISABLE_TIMING);
    (*event)->context = current_context();
    stand_in.objects++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    REQUIRE(event->context == current_context());
    free(event);
    stand_in.objects--;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    REQUIRE(event->context == current_context() && stream->context == event->context);
    *event = (struct CUevent_st){event->context, stream, stream->started, 0};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    REQUIRE(event->context == context_beside_capture() && event->stream);
    stand_in.queries++;
    if (stand_in.holds_copies || event->queries++ < QUERIES_TOO_EARLY)
        return CUDA_ERROR_NOT_READY;
    run_until(event->stream, event->copies);
    return stand_in.fails_copies ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

/* The tests' own way to fill and to read a buffer. */
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    REQUIRE(current_context());
    memcpy(bytes_of(allocation_of(to, length), to), bytes_of(allocation_of(from, length), from),
           length);
    return CUDA_SUCCESS;
}

/* With pageable memory, or in a full stream, the real call waits. */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    struct allocation *const target = allocation_of(to, length);
    struct allocation *const source = allocation_of(from, length);
    REQUIRE(stream && stream->context == current_context() && length > 0);
    REQUIRE(stream->started - stream->ended < STREAM_DEPTH);
    if (!target || !source) {
        cuStreamSynchronize(stream);
        return cuMemcpy(to, from, length);
    }
    struct copy *const copy = malloc(sizeof *copy);
    REQUIRE(copy && (target->kind != PINNED || source->kind != PINNED));
    REQUIRE(target->kind != IMPORTED);
    REQUIRE(source->kind != IMPORTED || source->context == stream->context);
    *copy =
        (struct copy){NULL, target, source, bytes_of(target, to), bytes_of(source, from), length};
    *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->last = copy;
    stream->started++;
    target->copies++;
    source->copies++;
    *(target->kind == PINNED   ? &stand_in.to_host
      : source->kind == PINNED ? &stand_in.from_host
                               : &stand_in.between) += (long)length;
    stand_in.in_flight++;
    return CUDA_SUCCESS;
}
