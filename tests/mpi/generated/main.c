/* Lists and runs the generated cases. ../generated.sh drives it.
 *
 *   generated list ROUNDS FAMILY...          prints the names in that many pairwise samples
 *   generated run NAMES VERDICTS SECONDS     runs the cases in the file NAMES, which must agree on
 *                                            hosts and threads, and ends at one that takes longer
 */
#include "cases.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct family *const families[] = {
    &rma_family,    &arithmetic_family, &atomic_family,   &contention_family,  &ordering_family,
    &misuse_family, &message_family,    &sendrecv_family, &partitioned_family, NULL};

static _Noreturn void refuse(const char *problem, const char *subject)
{
    fprintf(stderr, "generated: %s: %s\n", problem, subject);
    exit(2);
}

static void give_up(int signal_number)
{
    static const char text[] = "generated: the case hung\n";
    (void)signal_number;
    _exit(write(STDERR_FILENO, text, sizeof text - 1) < 0 ? 5 : 4);
}

static const struct family *find_family(const char *name)
{
    for (const struct family *const *family = families; *family; family++)
        if (strcmp((*family)->name, name) == 0)
            return *family;
    refuse("no such family", name);
}

static const struct family *find_case(const char *name, int *choice)
{
    for (const struct family *const *family = families; *family; family++)
        if (parse_name(*family, name, choice))
            return *family;
    refuse("no such case", name);
}

static void start_mpi(int threads, const char *verdicts)
{
    const int level = threads == MULTIPLE ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    if (provided < level)
        refuse("this MPI lacks the thread level", thread_levels[threads]);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    start_verdicts(verdicts);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    signal(SIGALRM, give_up);
}

static void run_cases(const char *names, const char *verdicts, unsigned seconds)
{
    FILE *const file = fopen(names, "r");
    char name[512];
    int choice[MAX_DIMENSIONS];
    while (file && fscanf(file, "%511s", name) == 1) {
        const struct family *const family = find_case(name, choice);
        if (world_size == 0)
            start_mpi(choice[THREADS], verdicts);
        if (world_size != placements[choice[HOSTS]].ranks)
            refuse("the job has the wrong number of ranks", name);
        alarm(seconds);
        begin_case(choice[HOSTS]);
        family->run(choice);
        end_case(name);
    }
    if (!file || world_size == 0)
        refuse("no names in the file", names);
    fclose(file);
    alarm(seconds);
    finish_verdicts();
    MPI_Finalize();
}

int main(int argc, char **argv)
{
    if (argc > 3 && strcmp(argv[1], "list") == 0) {
        for (int round = 0; round < strtol(argv[2], NULL, 10); round++)
            for (int i = 3; i < argc; i++)
                print_sample(find_family(argv[i]), round);
    } else if (argc == 5 && strcmp(argv[1], "run") == 0) {
        run_cases(argv[2], argv[3], (unsigned)strtoul(argv[4], NULL, 10));
    } else {
        refuse("usage", "generated list ROUNDS FAMILY..., or run NAMES VERDICTS SECONDS");
    }
    return 0;
}
