/* Collects what every rank saw in a case. Rank 0 appends one line to the file of verdicts:
 *
 *   NAME right DIGEST
 *   NAME wrong rank R: the first thing that was wrong there */
#include "cases.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct outcome {
    uint64_t digest, payload;
    char fault[112];
};

static struct outcome outcome;
static atomic_bool faulted;
static int case_placement;
static uint64_t total_payload;
static FILE *verdicts;
static MPI_Comm bookkeeping; /* its errors are fatal, and no case's wildcard matches its messages */

void wrong(const char *format, ...)
{
    if (atomic_exchange(&faulted, true))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome.fault, sizeof outcome.fault, format, arguments);
    va_end(arguments);
}

bool expect_class(int error, int expected, const char *call)
{
    int found = MPI_SUCCESS, length;
    if (error != MPI_SUCCESS)
        MPI_Error_class(error, &found);
    if (found == expected)
        return true;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(found, text, &length);
    wrong("%.*s gave \"%.*s\"", (int)strcspn(call, "("), call, (int)strcspn(text, "\n"), text);
    return false;
}

void digest(const void *bytes, size_t length)
{
    outcome.digest = hash_bytes(outcome.digest, bytes, length);
}

void count_payload(int peer, size_t length)
{
    if (!on_same_host(case_placement, world_rank, peer))
        outcome.payload += length;
}

void start_verdicts(const char *file)
{
    MPI_Comm_dup(MPI_COMM_WORLD, &bookkeeping);
    if (world_rank == 0 && !(verdicts = fopen(file, "a"))) {
        perror(file);
        exit(2);
    }
}

void begin_case(int placement)
{
    outcome = (struct outcome){0};
    faulted = false;
    case_placement = placement;
}

static void write_verdict(const char *name, const struct outcome *outcomes)
{
    uint64_t hash = 0, payload = 0;
    for (int rank = 0; rank < world_size; rank++) {
        if (outcomes[rank].fault[0]) {
            fprintf(verdicts, "%s wrong rank %d: %s\n", name, rank, outcomes[rank].fault);
            return;
        }
        hash = hash_bytes(hash, &outcomes[rank].digest, sizeof hash);
        payload += outcomes[rank].payload;
    }
    fprintf(verdicts, "%s right %016" PRIx64 "\n", name, hash);
    total_payload += payload;
}

void end_case(const char *name)
{
    struct outcome outcomes[MAX_RANKS];
    MPI_Gather(&outcome, sizeof outcome, MPI_BYTE, outcomes, sizeof outcome, MPI_BYTE, 0,
               bookkeeping);
    if (world_rank == 0) {
        write_verdict(name, outcomes);
        fflush(verdicts);
    }
    /* No rank may crash in the next case before this one has its verdict. */
    barrier();
}

void finish_verdicts(void)
{
    if (world_rank == 0) {
        fclose(verdicts);
        printf("generated: %" PRIu64 " bytes between hosts\n", total_payload);
        fflush(stdout);
    }
    MPI_Comm_free(&bookkeeping);
}

void barrier(void)
{
    MPI_Barrier(bookkeeping);
}

bool true_everywhere(bool condition)
{
    int all = condition;
    MPI_Allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, bookkeeping);
    return all;
}

void *allocate(size_t length)
{
    void *const memory = calloc(length + 1, 1);
    if (!memory) {
        perror("calloc");
        exit(2);
    }
    return memory;
}
