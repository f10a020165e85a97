/* Accumulates from one origin take effect in their order, however long each is, with no flush
 * between them. */
#include "windows.h"

enum { TYPE = FIRST_OWN_DIMENSION, LONGEST, TARGET, WINDOW, SYNC, ROUTE };
enum { STEPS = 16 };

static const char *const counts[] = {"8", "40", "1025", "70000B", NULL};

static const struct dimension dimensions[] = {
    JOB_DIMENSIONS,
    DIMENSION("type", elements),
    DIMENSION("longest", counts),
    DIMENSION("target", layouts),
    DIMENSION("window", window_kinds),
    DIMENSION("sync", syncs),
    DIMENSION("to", routes),
    {NULL},
};

static bool constrain(int *choice)
{
    choice[TYPE] %= PAIR_ELEMENT;
    choice[TARGET] = choice[TARGET] % 2 ? VECTOR : PLAIN;
    const int longest = count_elements(counts[choice[LONGEST]], &elements[choice[TYPE]]);
    return route_exists(choice[HOSTS], choice[ROUTE]) &&
           (choice[TARGET] == PLAIN || longest < 100) &&
           (choice[WINDOW] != SHARED || choice[HOSTS] == ONE_HOST);
}

enum action { WRITE, SWAP, READ };

struct step {
    enum action action;
    struct buffer operand, result, target;
};

/* Origin and target both work through the steps, on a picture of the target's memory. */
static void plan_steps(const int *choice, struct step *steps, struct buffer *memory)
{
    uint64_t random = hash_bytes(0, choice, (ROUTE + 1) * sizeof *choice);
    for (int i = 0; i < STEPS; i++) {
        const int count = i % 2 ? 1 + i % 3 : memory->elements - i / 4;
        struct step *const step = &steps[i];
        *step = (struct step){
            next_random(&random) % 3,
            new_buffer(memory->element, count, PLAIN, false),
            new_buffer(memory->element, count, PLAIN, false),
            new_buffer(memory->element, count, memory->layout, false),
        };
        fill_buffer(&step->operand, REPLACE, next_random(&random));
        fill_buffer(&step->result, REPLACE, next_random(&random));
        if (step->action != WRITE)
            expect_applied(&step->result, REPLACE, memory, count);
        if (step->action != READ)
            expect_applied(memory, REPLACE, &step->operand, count);
    }
}

#define ALL_OF(buffer) step->buffer.address, step->buffer.count, step->buffer.type
#define REMOTE target, window->starts[target], step->target.count, step->target.type

static void take_step(const struct step *step, const struct window *window, int target)
{
    MPI_Op op = step->action == READ ? MPI_NO_OP : MPI_REPLACE;
    if (step->action == WRITE)
        CALL(MPI_Accumulate(ALL_OF(operand), REMOTE, op, window->handle));
    else if (step->operand.elements == 1)
        CALL(MPI_Fetch_and_op(step->operand.address, step->result.address, step->operand.type,
                              target, window->starts[target], op, window->handle));
    else
        CALL(MPI_Get_accumulate(ALL_OF(operand), ALL_OF(result), REMOTE, op, window->handle));
    count_payload(target, (size_t)step->operand.elements * element_size(step->operand.element));
}

static void run(const int *choice)
{
    const struct element *const element = &elements[choice[TYPE]];
    struct buffer memory = plan_buffer(element, count_elements(counts[choice[LONGEST]], element),
                                       choice[TARGET], 1, false);
    struct window window;
    const struct epoch epoch = {&window, choice[SYNC], destination_of(choice[ROUTE], world_rank),
                                source_of(choice[ROUTE], world_rank)};
    struct step steps[STEPS];
    draw_expected(&memory, REPLACE, 0);
    if (open_window(&window, choice[WINDOW], MPI_COMM_WORLD, &memory, 1)) {
        plan_steps(choice, steps, &memory);
        if (epoch.origin == NOBODY)
            draw_expected(&memory, REPLACE, 0);
        open_epoch(&epoch);
        for (int i = 0; epoch.target != NOBODY && i < STEPS; i++)
            take_step(&steps[i], &window, epoch.target);
        flush_epoch(&epoch);
        close_epoch(&epoch);
        for (int i = 0; i < STEPS; i++) {
            if (epoch.target != NOBODY)
                check_buffer(&steps[i].result, "a result's");
            free_buffer(&steps[i].operand);
            free_buffer(&steps[i].result);
            free_buffer(&steps[i].target);
        }
        if (epoch.sync >= LOCK_SHARED)
            check_window(&window);
        else
            check_buffer(&memory, "the window's");
        close_window(&window);
    }
    free_buffer(&memory);
}

const struct family ordering_family = {"ordering", dimensions, constrain, run};
