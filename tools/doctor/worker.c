/* Carrying out rank 0's orders. */
#include "worker.h"

#include "survey.h"

/* Connecting to a target by host:port takes a key. With none given, the user's own serves. */
static json_t *listen_for_probes(struct worker *worker, const char *key)
{
    const char *const providers = setting_of(worker->survey, "providers");
    const double timeout = worker->control->timeout;
    /* Whichever end makes the offers then tries three pairings of devices before a probe ends. */
    worker->settings = phrase(
        "%s handshake_timeout=%f connect_timeout=%f peer_timeout=%f close_timeout=200ms %s%s",
        common_settings(), timeout, 5 * timeout, 10 * timeout, *key ? "key=" : "", key);
    /* TCP sets up the links of every other provider, so its paths matter even where it is barred.
     */
    const char *const with_tcp = *providers ? phrase("providers='%s,tcp'", providers) : "";
    worker->target =
        target_open(phrase("%s %s", worker->settings, with_tcp), worker->control->job.rank, timeout,
                    worker->probes_offer ? ROLE_ANSWERS : ROLE_ANY);
    return worker->target ? target_describe(worker->target)
                          : json_pack("{s:s}", "error", phrase("%s", weft_last_error()));
}

json_t *worker_obey(struct worker *worker, const json_t *order)
{
    const json_t *const paths = json_object_get(order, "try");
    if (json_object_get(order, "listen") && !worker->settings) {
        worker->probes_offer = is_set(order, "probes_offer");
        return listen_for_probes(worker, text_at(order, "listen"));
    }
    if (paths && worker->settings && !worker->prober) {
        worker->prober =
            prober_open(worker->settings, paths, worker->control->timeout, worker->probes_offer);
        prober_try(worker->prober, false);
        return json_object();
    }
    if (is_set(order, "try_rdma") && worker->prober) {
        prober_try(worker->prober, true);
        return prober_results(worker->prober);
    }
    if (json_object_get(order, "measure"))
        return prober_measure(worker->prober, (size_t)number_at(order, "measure"));
    if (json_object_get(order, "certify") && worker->settings) {
        trial_close(worker->trial);
        worker->trial = trial_open(worker->settings, text_at(order, "certify"),
                                   text_at(order, "address"), worker->control->timeout);
        return json_object();
    }
    if (json_object_get(order, "check") && worker->trial)
        return check_run(worker->trial, text_at(order, "check"));
    return json_pack("{s:s}", "error", "its doctor does not know that order");
}

static json_t *troubles(const json_t *survey)
{
    return json_pack("{s:s, s:b, s:O*}", "host", text_at(survey, "name"), "portless",
                     is_set(survey, "portless"), "failure", json_object_get(survey, "failure"));
}

bool worker_attend(struct worker *worker, const char **why)
{
    const struct control *const control = worker->control;
    json_t *order = NULL;
    json_t *reply =
        control->job.local_rank == 0 ? json_deep_copy(worker->survey) : troubles(worker->survey);
    int status = control_send(control, 0, reply, why);
    while (status == WEFT_OK && (status = control_receive(control, 0, &order, why)) == WEFT_OK) {
        json_decref(reply);
        reply = worker_obey(worker, order);
        json_decref(order);
        status = control_send(control, 0, reply, why);
    }
    json_decref(reply);
    if (control_was_dismissed(control)) {
        *why = NULL;
        return true;
    }
    if (status == WEFT_ERR_UNREACHABLE && is_set(worker->survey, "portless"))
        *why = phrase("This rank could not connect to it, and could not listen: %s",
                      text_at(worker->survey, "why_portless"));
    *why = phrase("rank 0 has not finished the examination. %s", *why);
    return status != WEFT_ERR_PEER_LEFT && status != WEFT_ERR_TIMEOUT;
}

void worker_close(const struct worker *worker)
{
    trial_close(worker->trial);
    prober_close(worker->prober);
    target_close(worker->target);
}
