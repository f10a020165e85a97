/* Rank 0 sends and goes straight to MPI_Finalize, while rank 1 stays away before it receives.
 * usage: lifecycle_late send|bsend|free sleep|stop SECONDS */
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { MANY = 20000, SMALL = 1000, LARGE = 1 << 20 };

static void send_one(const char *kind, const uint8_t *data, int length)
{
    static char room[LARGE + MPI_BSEND_OVERHEAD];
    MPI_Request request;
    if (strcmp(kind, "send") == 0) {
        MPI_Send(data, length, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else if (strcmp(kind, "bsend") == 0) {
        MPI_Buffer_attach(room, sizeof room);
        MPI_Bsend(data, length, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Isend(data, length, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    }
}

/* Stopping also halts the threads that take data for a sleeping rank. */
static void stay_away(const char *how, unsigned seconds)
{
    struct sigevent resume = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    const struct itimerspec repeatedly = {{seconds, 0}, {seconds, 0}};
    timer_t timer;
    if (strcmp(how, "sleep") == 0) {
        while (seconds > 0)
            seconds = sleep(seconds);
        return;
    }
    CHECK(timer_create(CLOCK_MONOTONIC, &resume, &timer) == 0);
    CHECK(timer_settime(timer, 0, &repeatedly, NULL) == 0);
    CHECK(raise(SIGSTOP) == 0 && timer_delete(timer) == 0);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 4 && size == 2);
    const int count = strcmp(argv[1], "send") == 0 ? MANY : 1, length = count > 1 ? SMALL : LARGE;
    const size_t total = (size_t)count * (size_t)length;
    uint8_t *const data = rank == 0 ? filled(total, 1) : zeroed(total);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1)
        stay_away(argv[2], (unsigned)strtoul(argv[3], NULL, 10));
    for (uint8_t *at = data; at < data + total; at += length) {
        if (rank == 0)
            send_one(argv[1], at, length);
        else
            MPI_Recv(at, length, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(intact(data, total, 1));
    MPI_Finalize();
    free(data);
    if (rank == 1)
        printf("lifecycle_late: passed on %d ranks\n", size);
    return 0;
}
