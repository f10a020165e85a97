/* weft_barrier(). */
#include "endpoint/endpoint.h"

static int await_ranks(weft_endpoint *endpoint)
{
    for (int status = WEFT_OK;; status = endpoint_await_change(endpoint, NEVER)) {
        const int result = barrier_test(endpoint->engine);
        if (result > 0)
            deadline_keep_wake(endpoint, status);
        if (result != 0 || status != WEFT_OK)
            return result > 0 ? WEFT_OK : result < 0 ? result : status;
    }
}

int weft_barrier(weft_endpoint *endpoint)
{
    int status = endpoint_enter(endpoint);
    if (status != WEFT_OK)
        return status;
    status = endpoint->in_barrier
                 ? FAIL(WEFT_ERR_STATE, "another thread is in this endpoint's barrier already.")
                 : endpoint_may_block(endpoint);
    if (status != WEFT_OK)
        return endpoint_leave(endpoint, status);
    endpoint->in_barrier = true;
    status = await_ranks(endpoint);
    endpoint->in_barrier = false;
    engine_flush(endpoint->engine);
    return endpoint_leave(endpoint, status);
}
