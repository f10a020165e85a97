/* Generated MPI test cases. A family of cases has dimensions, and a case chooses one value in
 * each. Its name spells out the choices, as in "rma/hosts=h1,h2/threads=single/call=put/...", so
 * the name alone is enough to run it. */
#ifndef TESTS_MPI_GENERATED_CASES_H
#define TESTS_MPI_GENERATED_CASES_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_DIMENSIONS = 16, MAX_VALUES = 64, MAX_RANKS = 4, NOBODY = -1 };

/* The values are a table whose rows begin with their names, and which ends with a NULL name. */
struct dimension {
    const char *key;
    const void *table;
    size_t row_size;
};
#define DIMENSION(key, table)                                                                      \
    {                                                                                              \
        key, table, sizeof *(table)                                                                \
    }

/* Every family begins with the two dimensions that the runner turns into a job. */
enum { HOSTS, THREADS, FIRST_OWN_DIMENSION };
#define JOB_DIMENSIONS DIMENSION("hosts", placements), DIMENSION("threads", thread_levels)

struct family {
    const char *name;
    const struct dimension *dimensions; /* ends with a NULL key */
    /* Resets the choices that others make irrelevant. False if MPI does not allow the case. */
    bool (*constrain)(int *choice);
    void (*run)(const int *choice); /* on every rank */
};

/* names.c */
int count_dimensions(const struct family *family);
int count_values(const struct dimension *dimension);
void print_name(const struct family *family, const int *choice);
bool parse_name(const struct family *family, const char *name, int *choice);

/* sample.c */
uint64_t next_random(uint64_t *state);
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length);
void print_sample(const struct family *family, int round);

/* ranks.c */
struct placement {
    const char *name;
    int ranks, on_first_host;
};
enum { ONE_HOST, TWO_HOSTS };
extern const struct placement placements[];
enum { SINGLE, MULTIPLE };
extern const char *const thread_levels[];
/* Who sends to whom, or who is the origin and who the target. */
enum route { TO_SELF, TO_SAME_HOST, TO_OTHER_HOST, FROM_OTHER_HOST, RING };
extern const char *const routes[];
extern int world_rank, world_size;
bool route_exists(int placement, enum route route);
int destination_of(enum route route, int rank);
int source_of(enum route route, int rank);
bool on_same_host(int placement, int rank, int other);

/* verdict.c. Any thread may call wrong() and expect_class(). */
#define CALL(call) expect_class(call, MPI_SUCCESS, #call)
#define EXPECT(condition) ((condition) ? (void)0 : wrong("not true: %s", #condition))
__attribute__((format(printf, 1, 2))) void wrong(const char *format, ...);
bool expect_class(int error, int expected, const char *call);
void digest(const void *bytes, size_t length);
/* The runner checks that weft counted at least the bytes that had to pass between hosts. */
void count_payload(int peer, size_t length);
void start_verdicts(const char *file);
void begin_case(int placement);
void end_case(const char *name);
void finish_verdicts(void);
void barrier(void);
bool true_everywhere(bool condition);
void *allocate(size_t length);

extern const struct family rma_family, arithmetic_family, atomic_family, contention_family,
    ordering_family, misuse_family, message_family, sendrecv_family, partitioned_family;

#endif
