/* MPI_THREAD_MULTIPLE: several threads of each rank send and receive at once. */
#include "check.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 3, BURST = 16 };

static void pass_burst(int tag, size_t length)
{
    const int count = length > 65536 ? 1 : BURST;
    uint8_t *const out = zeroed(count * length), *const in = zeroed(length);
    MPI_Request requests[BURST];
    for (int i = 0; i < count; i++) {
        fill(out + i * length, length, (i * THREADS + tag) * size + rank);
        MPI_Isend(out + i * length, (int)length, MPI_BYTE, next, tag, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < count; i++) {
        MPI_Recv(in, (int)length, MPI_BYTE, previous, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(intact(in, length, (i * THREADS + tag) * size + previous));
    }
    for (int i = 0; i < count; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    free(in);
    free(out);
}

static void *work(void *argument)
{
    const int tag = *(const int *)argument;
    for (int i = 0; i < ROUNDS * COUNT_OF(lengths); i++)
        pass_burst(tag, lengths[(i + tag) % COUNT_OF(lengths)]);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    int tags[THREADS];
    begin(MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) {
        tags[i] = i;
        CHECK(pthread_create(&threads[i], NULL, work, &tags[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return end("threads");
}
