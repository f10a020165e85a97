/* A stand-in for libcuda.so.1 that allows no more than the driver's documentation does, and aborts
 * at any other use. It has two devices, or none if STAND_IN_DEVICES is 0.
 *
 * The CPU faults on its device memory. A copy takes effect as late as it may: in stream order, and
 * only in the query that first reports its end. An address is used again as soon as it is freed. */
#pragma once

#include <stdatomic.h>

/* Exported as `cuda_stand_in`. */
struct stand_in {
    /* What tests set. */
    atomic_bool holds_copies;
    atomic_bool runs_kernel; /* so the calls that wait for the device do not return */
    atomic_bool fails_copies, refuses_pinning, refuses_sharing, refuses_mapping, lacks_dmabuf;
    atomic_long unmapped; /* bytes at the end of each range, as after cuMemAddressReserve() */

    /* What they read. */
    atomic_long in_flight, queries;
    atomic_long to_host, from_host, between; /* bytes of asynchronous copies */
    atomic_long waiting, waits;              /* calls that wait for a kernel; for a stream */
    atomic_long shares, opens, mappings;
    atomic_long objects; /* streams, events, pinned allocations and retains of a context */
};
