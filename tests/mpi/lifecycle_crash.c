/* This job exchanges data with another of one rank, and disconnects. The other is then killed, and
 * this one carries on. All ranks must share their process ids, as the lab's hosts do.
 * usage: lifecycle_crash spawn | accept PORT_FILE | connect PORT_FILE */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

/* The rounds last two seconds, and weft notices a death within one. */
enum { LENGTH = 200000, ROUNDS = 100, PAUSE_US = 20000 };

static void exchange(MPI_Comm comm, int to, int from, int seed)
{
    uint8_t *const out = filled(LENGTH, seed), *const in = zeroed(LENGTH);
    MPI_Sendrecv(out, LENGTH, MPI_BYTE, to, 0, in, LENGTH, MPI_BYTE, from, 0, comm,
                 MPI_STATUS_IGNORE);
    CHECK(intact(in, LENGTH, seed));
    free(in);
    free(out);
}

static MPI_Comm accept_by(const char *path)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm others;
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        FILE *const file = fopen(path, "we");
        CHECK(file && fwrite(port, sizeof port, 1, file) == 1 && fclose(file) == 0);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others);
    if (rank == 0)
        MPI_Close_port(port);
    return others;
}

static MPI_Comm connect_by(const char *path)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm others;
    FILE *const file = fopen(path, "re");
    CHECK(file && fread(port, sizeof port, 1, file) == 1 && fclose(file) == 0);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others);
    return others;
}

/* It dies once SIGUSR1 says that the others have disconnected too. */
static _Noreturn void be_the_victim(MPI_Comm others, const sigset_t *word)
{
    int count, pid = getpid(), heard;
    MPI_Comm_remote_size(others, &count);
    for (int other = 0; other < count; other++)
        exchange(others, other, other, other);
    MPI_Send(&pid, 1, MPI_INT, 0, 1, others);
    MPI_Comm_disconnect(&others);
    CHECK(sigwait(word, &heard) == 0 && raise(SIGKILL) == 0);
    abort();
}

static void outlive(MPI_Comm others)
{
    int pid = 0;
    exchange(others, 0, 0, rank);
    if (rank == 0)
        MPI_Recv(&pid, 1, MPI_INT, 0, 1, others, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&others);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(rank != 0 || kill(pid, SIGUSR1) == 0);
    while (rank == 0 && kill(pid, 0) == 0)
        usleep(PAUSE_US);
    for (int round = 0; round < ROUNDS; round++) {
        exchange(MPI_COMM_WORLD, (rank + 1) % size, (rank + size - 1) % size, round);
        usleep(PAUSE_US);
    }
}

int main(int argc, char **argv)
{
    sigset_t word;
    MPI_Comm others;
    sigemptyset(&word);
    sigaddset(&word, SIGUSR1);
    sigprocmask(SIG_BLOCK, &word, NULL); /* before MPI starts its threads */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&others);
    if (argc == 3 && strcmp(argv[1], "connect") == 0)
        others = connect_by(argv[2]);
    if (others != MPI_COMM_NULL)
        be_the_victim(others, &word);
    if (argc == 3)
        others = accept_by(argv[2]);
    else
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    outlive(others);
    return end("lifecycle_crash");
}
