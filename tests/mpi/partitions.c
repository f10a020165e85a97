/* Partitioned calls of types whose extent is not their size, beside a plain persistent send. */
#include "check.h"

/* Open MPI 5 has these calls of MPI 4, and calls itself MPI 3.1. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5

enum { PARTS = 4, COUNT = 500, WIDEST = 3, MIDDLE = PARTS * COUNT * WIDEST, UNTOUCHED = -1 };

static int out[2 * MIDDLE], in[2 * MIDDLE], expected[2 * MIDDLE];

static int value_at(int sender, int round, int at)
{
    return (sender * 4 + round) * COUNT_OF(out) + at;
}

static MPI_Datatype int_with_stride(int stride)
{
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, stride * (MPI_Aint)sizeof(int), &type);
    MPI_Type_commit(&type);
    return type;
}

static void pass_round(int out_stride, int in_stride, int received_parts, bool is_partitioned)
{
    MPI_Datatype out_type = int_with_stride(out_stride), in_type = int_with_stride(in_stride);
    MPI_Request requests[2];
    if (is_partitioned) {
        MPI_Psend_init(out + MIDDLE, PARTS, COUNT, out_type, next, 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                       &requests[0]);
        MPI_Precv_init(in + MIDDLE, received_parts, PARTS * COUNT / received_parts, in_type,
                       previous, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    } else {
        MPI_Send_init(out + MIDDLE, PARTS * COUNT, out_type, next, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Recv_init(in + MIDDLE, PARTS * COUNT, in_type, previous, 0, MPI_COMM_WORLD,
                      &requests[1]);
    }
    MPI_Type_free(&out_type);
    MPI_Type_free(&in_type);
    for (int round = 0; round < 2; round++) {
        for (int at = 0; at < COUNT_OF(out); at++) {
            out[at] = value_at(rank, round, at);
            in[at] = expected[at] = UNTOUCHED;
        }
        for (int i = 0; i < PARTS * COUNT; i++)
            expected[MIDDLE + i * in_stride] = value_at(previous, round, MIDDLE + i * out_stride);
        MPI_Start(&requests[1]);
        MPI_Start(&requests[0]);
        for (int part = PARTS - 1; is_partitioned && part >= 0; part--)
            MPI_Pready(part, requests[0]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int at = 0; at < COUNT_OF(in); at++)
            CHECK(in[at] == expected[at]);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

int main(void)
{
    const int strides[] = {1, WIDEST, -2};
    begin(MPI_THREAD_SINGLE);
    for (int from = 0; from < COUNT_OF(strides); from++)
        for (int into = 0; into < COUNT_OF(strides); into++) {
            pass_round(strides[from], strides[into], PARTS, true);
            pass_round(strides[from], strides[into], PARTS / 2, true);
            pass_round(strides[from], strides[into], 1, false);
        }
    return end("partitions");
}
#else
int main(void)
{
    puts("this MPI has no partitioned calls");
    return 1;
}
#endif
