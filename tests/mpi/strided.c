/* Rank 0 makes each one-sided call once on a column of rank 1's matrix, and prints how many packets
 * its host sent and received for it, as "packets CALL SYNCHRONISATION N".
 *
 *   strided INTERFACE */
#include "check.h"

enum { ROWS = 1000, COLUMNS = 3 };
enum call { PUT, GET, ACCUMULATE, GET_ACCUMULATE };
static const char *const call_names[] = {"put", "get", "accumulate", "get_accumulate"};

static long count_packets(const char *interface)
{
    long total = 0;
    for (int sent = 0; sent < 2; sent++) {
        char path[128], text[32];
        snprintf(path, sizeof path, "/sys/class/net/%s/statistics/%s_packets", interface,
                 sent ? "tx" : "rx");
        FILE *const file = fopen(path, "r");
        CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
        total += strtol(text, NULL, 10);
    }
    return total;
}

static void make_call(enum call call, const int *values, int *fetched, MPI_Win window)
{
    MPI_Datatype column;
    MPI_Type_vector(ROWS, 1, COLUMNS, MPI_INT, &column);
    MPI_Type_commit(&column);
    if (call == PUT)
        MPI_Put(values, ROWS, MPI_INT, 1, 1, 1, column, window);
    else if (call == GET)
        MPI_Get(fetched, ROWS, MPI_INT, 1, 1, 1, column, window);
    else if (call == ACCUMULATE)
        MPI_Accumulate(values, ROWS, MPI_INT, 1, 1, 1, column, MPI_SUM, window);
    else
        MPI_Get_accumulate(values, ROWS, MPI_INT, fetched, ROWS, MPI_INT, 1, 1, 1, column, MPI_SUM,
                           window);
    MPI_Type_free(&column);
}

static void measure(const char *interface, bool passive, MPI_Win window)
{
    static int values[ROWS], fetched[ROWS];
    for (enum call call = PUT; call <= GET_ACCUMULATE; call++) {
        for (int row = 0; row < ROWS; row++) {
            values[row] = row + 1;
            fetched[row] = 0;
        }
        const long before = count_packets(interface);
        if (passive)
            MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        else
            MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
        if (rank == 0)
            make_call(call, values, fetched, window);
        if (passive)
            MPI_Win_unlock(1, window);
        else
            MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        if (rank != 0)
            continue;
        printf("packets %s %s %ld\n", call_names[call], passive ? "lock" : "fence",
               count_packets(interface) - before);
        for (int row = 0; row < ROWS; row++)
            CHECK(fetched[row] == values[row] * (call == GET ? 1 : call == GET_ACCUMULATE ? 2 : 0));
    }
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    for (int passive = 0; passive < 2; passive++) {
        int(*matrix)[COLUMNS];
        MPI_Win window;
        MPI_Win_allocate(ROWS * sizeof *matrix, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &matrix,
                         &window);
        for (int row = 0; row < ROWS; row++)
            matrix[row][0] = matrix[row][1] = matrix[row][2] = -1;
        MPI_Barrier(MPI_COMM_WORLD);
        measure(argv[1], passive, window);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
        for (int row = 0; rank == 1 && row < ROWS; row++)
            CHECK(matrix[row][0] == -1 && matrix[row][1] == 3 * (row + 1) && matrix[row][2] == -1);
        MPI_Win_unlock(rank, window);
        MPI_Win_free(&window);
    }
    return end("strided");
}
