/* Ranks that come after the join. Rank 0 stays at the rendezvous to say that it is over, and the
 * rank decides whether it is late for that join or early for the next. */
#include <stdlib.h>

#include "job/job.h"

struct finished_join {
    struct list node;
    weft_endpoint *endpoint; /* the program's */
    weft_endpoint *control;  /* NULL once a later join has taken the rendezvous */
    uint16_t port;
    uint32_t size;
    struct process_id processes[]; /* by rank */
};

static pthread_mutex_t joins_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list joins = {&joins, &joins};

/* ---- Rank 0 ---- */

static void on_question(weft_endpoint *control, const weft_event *message, const void *data)
{
    (void)data;
    const struct finished_join *const join = message->context;
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    uint8_t answer[JOIN_OVER_SIZE];
    struct writer out = {answer, sizeof answer, 0, false};
    const bool had_that_rank = message->tag < join->size;
    if (had_that_rank)
        weft_peer_info(join->endpoint, (weft_peer)message->tag, &report);
    write_number(&out, report.state, 1);
    process_id_write(had_that_rank ? join->processes[message->tag] : (struct process_id){0}, &out);
    bootstrap_send_active(control, message->peer, JOIN_OVER, answer, out.length);
}

static void leave_rendezvous(struct finished_join *join)
{
    weft_close(join->control);
    join->control = NULL;
}

static void on_close(void *context)
{
    struct finished_join *const join = context;
    pthread_mutex_lock(&joins_lock);
    list_remove(&join->node);
    leave_rendezvous(join);
    pthread_mutex_unlock(&joins_lock);
    free(join);
}

void latecomers_dismiss(const struct server_name *rendezvous)
{
    pthread_mutex_lock(&joins_lock);
    LIST_EACH (node, &joins) {
        struct finished_join *const join = CONTAINER_OF(node, struct finished_join, node);
        if (join->port == rendezvous->port)
            leave_rendezvous(join);
    }
    pthread_mutex_unlock(&joins_lock);
}

static void after_fork_in_child(void)
{
    pthread_mutex_init(&joins_lock, NULL);
    list_init(&joins);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

void latecomers_answer(const struct bootstrap *bootstrap, const struct process_id *processes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const size_t bytes = bootstrap->size * sizeof *processes;
    struct finished_join *const join =
        bootstrap->settings->keeper ? malloc(sizeof *join + bytes) : NULL;
    if (!join)
        return;
    *join = (struct finished_join){.endpoint = bootstrap->endpoint,
                                   .port = bootstrap->rendezvous.port,
                                   .size = bootstrap->size};
    memcpy(join->processes, processes, bytes);
    if (bootstrap_open_control(bootstrap, true, &join->control) != WEFT_OK ||
        weft_set_async_handler(join->control, CHANNEL_QUESTIONS, on_question, join) != WEFT_OK ||
        control_listen(join->control, &bootstrap->rendezvous, bootstrap->endpoint) != 0) {
        leave_rendezvous(join);
        free(join);
        return;
    }
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&joins_lock);
    list_append(&joins, &join->node);
    pthread_mutex_unlock(&joins_lock);
    endpoint_on_close(bootstrap->endpoint, on_close, join);
}

/* ---- The others ---- */

/* A rank may join again, or run its next program, before rank 0 does. Then the process that had its
 * number is this one, or has ended. Slurm and `weft run` restart no rank, so there any end will do.
 */
bool latecomer_may_be_early(const struct bootstrap *bootstrap, struct reader answer)
{
    const uint64_t state = read_number(&answer, 1);
    const struct process_id earlier = process_id_read(&answer), own = process_self();
    const bool same_host = earlier.scope == own.scope;
    if (state == WEFT_PEER_LEFT || !earlier.scope || !own.scope ||
        (same_host && earlier.pid == own.pid))
        return true;
    if (same_host && !process_has_ended(earlier.pid))
        return false;
    return (same_host && state != WEFT_PEER_LOST) || *launcher_exit_notice(bootstrap->settings) ||
           strcasecmp(bootstrap->settings->launcher, "slurm") == 0;
}
