/* One one-sided call in one epoch. The origin's, the result's and the window's bytes are checked
 * at the first moment at which the standard says that they are complete. */
#include "windows.h"

enum {
    CALL_MADE = FIRST_OWN_DIMENSION,
    TYPE,
    OP,
    COUNT,
    ORIGIN,
    TARGET,
    RESULT,
    DISPLACEMENT,
    WINDOW,
    COMM,
    SYNC,
    ROUTE,
    OTHERS,
    DATATYPES,
};

enum call { PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP };
static const struct {
    const char *name;
    enum call call;
    bool has_request;
} calls[] = {
    {"put", PUT},
    {"get", GET},
    {"accumulate", ACCUMULATE},
    {"get_accumulate", GET_ACCUMULATE},
    {"fetch_and_op", FETCH_AND_OP},
    {"compare_and_swap", COMPARE_AND_SWAP},
    {"rput", PUT, true},
    {"rget", GET, true},
    {"raccumulate", ACCUMULATE, true},
    {"rget_accumulate", GET_ACCUMULATE, true},
    {NULL},
};

/* MPIs change method above 32 and 1024 elements, and at their eager limits. */
enum { ONE, ARITHMETIC_COUNTS = 4 };
static const char *const counts[] = {"1",      "3",      "32",      "1025",  "0",
                                     "8",      "33",     "1024",    "8200B", "32720B",
                                     "32800B", "65600B", "300000B", NULL};
/* Some MPIs send each piece of a target by itself, which takes long. */
enum { MAX_SCATTERED = 10000 };

enum displacement { IN_BYTES, IN_ELEMENTS, BY_RANK, ODD, ODD_BY_RANK };
static const char *const displacements[] = {"bytes", "elements",    "by_rank",
                                            "odd",   "odd_by_rank", NULL};
enum comm { WORLD, REVERSED, INVOLVED, SELF };
static const char *const comms[] = {"world", "reversed", "involved", "self", NULL};
/* What the ranks that are no target expose. */
enum { SOME_MEMORY, NO_MEMORY };
static const char *const others[] = {"memory", "empty", NULL};
enum { KEPT, FREED };
static const char *const datatypes[] = {"kept", "freed", NULL};

static const struct dimension dimensions[] = {
    JOB_DIMENSIONS,
    DIMENSION("call", calls),
    DIMENSION("type", elements),
    DIMENSION("op", operations),
    DIMENSION("count", counts),
    DIMENSION("origin", layouts),
    DIMENSION("target", layouts),
    DIMENSION("result", layouts),
    DIMENSION("disp", displacements),
    DIMENSION("window", window_kinds),
    DIMENSION("comm", comms),
    DIMENSION("sync", syncs),
    DIMENSION("to", routes),
    DIMENSION("others", others),
    DIMENSION("datatypes", datatypes),
    {NULL},
};

static bool constrain_data(int *choice)
{
    const enum call call = calls[choice[CALL_MADE]].call;
    const struct element *const element = &elements[choice[TYPE]];
    if (call == PUT || call == GET)
        choice[OP] = call == PUT ? REPLACE : NO_OP;
    else if (call == COMPARE_AND_SWAP)
        choice[OP] = choice[OP] % 2 ? NO_OP : REPLACE;
    if (call >= FETCH_AND_OP) {
        choice[COUNT] = ONE;
        choice[ORIGIN] = choice[TARGET] = choice[RESULT] = PLAIN;
        choice[DATATYPES] = KEPT;
    }
    if (call == GET)
        choice[ORIGIN] = PLAIN;
    if (call == PUT || call == ACCUMULATE)
        choice[RESULT] = PLAIN;
    if (choice[TARGET] >= VECTOR && count_elements(counts[choice[COUNT]], element) > MAX_SCATTERED)
        return false;
    if (call == COMPARE_AND_SWAP)
        return element->group & (C_INTEGER | OTHER_INTEGER | LOGICAL | BYTE);
    if (call == ACCUMULATE && choice[OP] == NO_OP)
        return false;
    return call <= GET || operations[choice[OP]].groups & element->group;
}

static bool constrain_rma(int *choice)
{
    const enum route route = choice[ROUTE];
    const bool on_one_host = choice[HOSTS] == ONE_HOST || route <= TO_SAME_HOST;
    if (route == RING)
        choice[OTHERS] = SOME_MEMORY;
    if (choice[WINDOW] == DYNAMIC)
        choice[DISPLACEMENT] = choice[DISPLACEMENT] >= ODD ? ODD : IN_BYTES;
    return route_exists(choice[HOSTS], route) && constrain_data(choice) &&
           (choice[COMM] != SELF || route == TO_SELF) &&
           (choice[WINDOW] != SHARED || on_one_host) &&
           (choice[TARGET] != ABSOLUTE || choice[WINDOW] == DYNAMIC) &&
           (!calls[choice[CALL_MADE]].has_request || choice[SYNC] >= LOCK_SHARED);
}

/* An MPI hands an operation to the network's atomics only for aligned, adjacent elements on another
 * host. This family keeps to those, so that every type meets every operation there. */
static bool constrain_arithmetic(int *choice)
{
    choice[HOSTS] = TWO_HOSTS;
    choice[THREADS] = SINGLE;
    choice[ROUTE] = TO_OTHER_HOST;
    choice[COUNT] %= ARITHMETIC_COUNTS;
    choice[ORIGIN] = choice[TARGET] = choice[RESULT] = PLAIN;
    choice[DISPLACEMENT] = IN_ELEMENTS;
    choice[WINDOW] = choice[WINDOW] % 2 ? ALLOCATE : CREATE;
    choice[COMM] = WORLD;
    choice[SYNC] = choice[SYNC] % 2 ? LOCK_SHARED : FENCE;
    choice[OTHERS] = SOME_MEMORY;
    choice[DATATYPES] = KEPT;
    return calls[choice[CALL_MADE]].call >= ACCUMULATE && !calls[choice[CALL_MADE]].has_request &&
           constrain_rma(choice);
}

/* The two single-element calls have paths of their own, which differ by window and placement. */
static bool constrain_atomic(int *choice)
{
    choice[TYPE] = choice[TYPE] % 2 ? LONG_ELEMENT : INT_ELEMENT;
    choice[OP] %= PROD;
    choice[COMM] = WORLD;
    choice[DISPLACEMENT] = IN_BYTES;
    choice[OTHERS] = SOME_MEMORY;
    return calls[choice[CALL_MADE]].call >= FETCH_AND_OP && constrain_rma(choice);
}

struct access {
    const int *choice;
    enum call call;
    enum op op;
    struct epoch epoch;
    struct buffer origin, result;
    struct buffer target; /* the origin's picture of the target's memory */
    bool checked;
};

enum role { ORIGIN_SEED, RESULT_SEED, WINDOW_SEED, REUSE_SEED, ROLES };

static uint64_t seed(const int *choice, enum role role, int rank)
{
    return hash_bytes((uint64_t)rank * ROLES + role, choice, (DATATYPES + 1) * sizeof *choice);
}

static int unit_of(const int *choice, int rank)
{
    if (choice[DISPLACEMENT] == IN_ELEMENTS)
        return (int)elements[choice[TYPE]].extent;
    const bool by_rank = choice[DISPLACEMENT] == BY_RANK || choice[DISPLACEMENT] == ODD_BY_RANK;
    return by_rank ? 3 + 2 * rank : 1;
}

static struct buffer plan_memory(const int *choice, int rank)
{
    const struct element *const element = &elements[choice[TYPE]];
    struct buffer memory =
        plan_buffer(element, count_elements(counts[choice[COUNT]], element), choice[TARGET],
                    unit_of(choice, rank), choice[DISPLACEMENT] >= ODD);
    draw_expected(&memory, choice[OP], seed(choice, WINDOW_SEED, rank));
    return memory;
}

static MPI_Comm make_comm(const int *choice, bool involved)
{
    MPI_Comm comm = MPI_COMM_WORLD;
    int color = choice[COMM] == INVOLVED && involved;
    if (choice[COMM] == SELF)
        return MPI_COMM_SELF;
    if (choice[WINDOW] == SHARED)
        color += 2 * on_same_host(choice[HOSTS], 0, world_rank);
    if (choice[COMM] != WORLD || choice[WINDOW] == SHARED)
        CALL(MPI_Comm_split(MPI_COMM_WORLD, color,
                            choice[COMM] == REVERSED ? -world_rank : world_rank, &comm));
    return comm;
}

static void compare_and_swap(const struct access *access, MPI_Aint at, uint8_t *compare)
{
    const struct element *const element = access->target.element;
    apply(element, REPLACE, expected_element(&access->target, 0), compare);
    if (access->op == NO_OP)
        compare[element->extent - 1] ^= 1;
    CALL(MPI_Compare_and_swap(access->origin.address, compare, access->result.address,
                              access->target.type, access->epoch.target, at,
                              access->epoch.window->handle));
}

#define LOCAL(buffer) access->buffer.address, access->buffer.count, access->buffer.type
#define REMOTE access->epoch.target, at, access->target.count, access->target.type

static void call_plainly(const struct access *access, MPI_Aint at)
{
    static _Alignas(uint64_t) uint8_t compare[MAX_EXTENT]; /* in use until the call completes */
    MPI_Win window = access->epoch.window->handle;
    MPI_Op op = operations[access->op].handle;
    if (access->call == PUT)
        CALL(MPI_Put(LOCAL(origin), REMOTE, window));
    else if (access->call == GET)
        CALL(MPI_Get(LOCAL(result), REMOTE, window));
    else if (access->call == ACCUMULATE)
        CALL(MPI_Accumulate(LOCAL(origin), REMOTE, op, window));
    else if (access->call == GET_ACCUMULATE)
        CALL(MPI_Get_accumulate(LOCAL(origin), LOCAL(result), REMOTE, op, window));
    else if (access->call == FETCH_AND_OP)
        CALL(MPI_Fetch_and_op(access->origin.address, access->result.address, access->target.type,
                              access->epoch.target, at, op, window));
    else
        compare_and_swap(access, at, compare);
}

static void call_with_request(const struct access *access, MPI_Aint at, MPI_Request *request)
{
    MPI_Win window = access->epoch.window->handle;
    MPI_Op op = operations[access->op].handle;
    if (access->call == PUT)
        CALL(MPI_Rput(LOCAL(origin), REMOTE, window, request));
    else if (access->call == GET)
        CALL(MPI_Rget(LOCAL(result), REMOTE, window, request));
    else if (access->call == ACCUMULATE)
        CALL(MPI_Raccumulate(LOCAL(origin), REMOTE, op, window, request));
    else
        CALL(MPI_Rget_accumulate(LOCAL(origin), LOCAL(result), REMOTE, op, window, request));
}

/* Then overwrites both buffers, as a program may. */
static void check_origin(struct access *access)
{
    if (access->epoch.target == NOBODY || access->checked)
        return;
    access->checked = true;
    check_buffer(&access->origin, "the origin's");
    check_buffer(&access->result, "the result's");
    scramble_buffer(&access->origin, seed(access->choice, REUSE_SEED, world_rank));
    scramble_buffer(&access->result, seed(access->choice, REUSE_SEED, world_rank));
}

static void prepare_origin(struct access *access, int target)
{
    const int *const choice = access->choice;
    const bool odd = choice[DISPLACEMENT] >= ODD;
    access->target = plan_memory(choice, target);
    const struct element *const element = access->target.element;
    const int count = access->target.elements;
    make_type(&access->target, access->epoch.window->starts[access->epoch.target]);
    access->origin = new_buffer(element, count, choice[ORIGIN], odd);
    access->result = new_buffer(element, count, choice[RESULT], odd);
    fill_buffer(&access->origin, access->op, seed(choice, ORIGIN_SEED, world_rank));
    scramble_buffer(&access->result, seed(choice, RESULT_SEED, world_rank));
    if (access->call != PUT && access->call != ACCUMULATE)
        expect_applied(&access->result, REPLACE, &access->target, count);
    count_payload(target, (size_t)count * element_size(element));
}

static void make_call(struct access *access)
{
    const int *const choice = access->choice;
    const MPI_Aint at =
        choice[TARGET] == ABSOLUTE ? 0 : access->epoch.window->starts[access->epoch.target];
    MPI_Request request = MPI_REQUEST_NULL;
    if (calls[choice[CALL_MADE]].has_request)
        call_with_request(access, at, &request);
    else
        call_plainly(access, at);
    if (choice[DATATYPES] == FREED) {
        free_type(&access->origin);
        free_type(&access->result);
        free_type(&access->target);
    }
    if (calls[choice[CALL_MADE]].has_request) {
        CALL(MPI_Wait(&request, MPI_STATUS_IGNORE));
        check_origin(access);
    }
}

static void predict_memory(const int *choice, struct buffer *memory, int origin)
{
    struct buffer operand = plan_buffer(memory->element, memory->elements, PLAIN, 1, false);
    draw_expected(&operand, choice[OP], seed(choice, ORIGIN_SEED, origin));
    expect_applied(memory, choice[OP], &operand, memory->elements);
    free_buffer(&operand);
}

static void run_epoch(struct access *access)
{
    const struct window *const window = access->epoch.window;
    open_epoch(&access->epoch);
    if (access->epoch.target != NOBODY)
        make_call(access);
    const enum completion completion = flush_epoch(&access->epoch);
    if (completion != INCOMPLETE)
        check_origin(access);
    if (completion == AT_TARGET) {
        barrier();
        CALL(MPI_Win_sync(window->handle));
        if (window->memory)
            check_buffer(window->memory, "after the flush, the window's");
    }
    close_epoch(&access->epoch);
    check_origin(access);
    if (access->epoch.sync >= LOCK_SHARED)
        check_window(window);
    else if (window->memory)
        check_buffer(window->memory, "the window's");
}

static void run_rma(const int *choice)
{
    const int target = destination_of(choice[ROUTE], world_rank);
    const int origin = source_of(choice[ROUTE], world_rank);
    const bool exposes = origin != NOBODY || choice[OTHERS] == SOME_MEMORY;
    MPI_Comm comm = make_comm(choice, target != NOBODY || origin != NOBODY);
    struct buffer memory = plan_memory(choice, world_rank);
    struct window window;
    struct access access = {
        choice, calls[choice[CALL_MADE]].call, choice[OP],
        .epoch = {&window, choice[SYNC], rank_in(comm, target), rank_in(comm, origin)}};
    if (open_window(&window, choice[WINDOW], comm, exposes ? &memory : NULL,
                    unit_of(choice, world_rank))) {
        if (target != NOBODY)
            prepare_origin(&access, target);
        if (origin != NOBODY)
            predict_memory(choice, &memory, origin);
        run_epoch(&access);
        close_window(&window);
    }
    free_buffer(&access.origin);
    free_buffer(&access.result);
    free_buffer(&access.target);
    free_buffer(&memory);
    if (comm != MPI_COMM_WORLD && comm != MPI_COMM_SELF)
        CALL(MPI_Comm_free(&comm));
}

const struct family rma_family = {"rma", dimensions, constrain_rma, run_rma};
const struct family atomic_family = {"atomic", dimensions, constrain_atomic, run_rma};
const struct family arithmetic_family = {"arithmetic", dimensions, constrain_arithmetic, run_rma};
