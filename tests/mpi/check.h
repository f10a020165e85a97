/* What the MPI test programs share. Each is one portable file that checks its own data, prints
 * "NAME: passed on N ranks", and otherwise aborts the job with status 3. */
#ifndef TESTS_MPI_CHECK_H
#define TESTS_MPI_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))

static int rank, size, next, previous; /* the last two are neighbours in a ring */

/* Either side of the limits at which MPI libraries and weft change protocol. */
static const int lengths[] = {0, 1, 8, 250, 1024, 4097, 32700, 32768, 65536, 131073, 1 << 20};

static inline _Noreturn void check_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: rank %d: not true: %s\n", file, line, rank, condition);
    MPI_Abort(MPI_COMM_WORLD, 3);
    exit(3);
}

static inline void begin(int thread_level)
{
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(provided >= thread_level && size >= 2);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
}

static inline int end(const char *name)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (rank == 0)
        printf("%s: passed on %d ranks\n", name, size);
    return 0;
}

static inline void *zeroed(size_t length)
{
    void *const memory = calloc(length + 1, 1);
    CHECK(memory);
    return memory;
}

static inline uint8_t pattern_at(int seed, size_t at)
{
    return (uint8_t)(((at + 1) * 2654435761U + (uint32_t)seed * 0x85ebca6bU) >> 16);
}

static inline void fill(uint8_t *bytes, size_t length, int seed)
{
    for (size_t at = 0; at < length; at++)
        bytes[at] = pattern_at(seed, at);
}

static inline uint8_t *filled(size_t length, int seed)
{
    uint8_t *const bytes = zeroed(length);
    fill(bytes, length, seed);
    return bytes;
}

static inline bool intact(const uint8_t *bytes, size_t length, int seed)
{
    for (size_t at = 0; at < length; at++)
        if (bytes[at] != pattern_at(seed, at))
            return false;
    return true;
}

static inline int bytes_in(const MPI_Status *status)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

#endif
