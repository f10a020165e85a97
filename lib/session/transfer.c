/* What applies to both ends of a bulk transfer: stopping it, and resuming it on a new link. */
#include "session/internal.h"

void transfer_copied(struct session *session, struct transfer *transfer, int error)
{
    if (transfer->copy_length > 0)
        (transfer->is_sink ? sink_copied : source_copied)(session, transfer, error);
}

struct transfer *transfer_find(const struct session *session, uint64_t remote_id)
{
    LIST_EACH (node, &session->transfers) {
        struct transfer *const transfer = CONTAINER_OF(node, struct transfer, session_node);
        if (transfer->remote_id == remote_id)
            return transfer;
    }
    return NULL;
}

void transfer_stop(struct session *session, struct transfer *transfer)
{
    session->sinks -= transfer->is_sink && list_linked(&transfer->session_node);
    list_remove(&transfer->session_node);
    if (!transfer->is_sink)
        source_halt(session, transfer);
    else if (transfer->gpu)
        gpu_stop(transfer->gpu);
    copy_deregister(session, transfer);
    if (transfer->copy_length > 0 && session->link)
        link_cancel_copy(session->link, transfer->id);
    transfer->copy_length = 0;
}

void transfer_on_gpu_change(struct session *session, struct transfer *transfer)
{
    struct phrase why;
    const int status = gpu_status(transfer->gpu, &why);
    if (!list_linked(&transfer->session_node))
        return;
    if (status != WEFT_OK)
        session->all->up->failed(peer_of(session), transfer, status, why.text);
    else if (transfer->is_sink)
        sink_on_gpu_change(session, transfer);
    else
        session_mark_dirty(session);
}

void transfers_suspend(struct session *session)
{
    session->push = NULL;
    session->pushed_sink = 0;
    LIST_EACH (node, &session->transfers) {
        struct transfer *const transfer = CONTAINER_OF(node, struct transfer, session_node);
        list_remove(&transfer->flow_node);
        copy_deregister(session, transfer);
        transfer->copy_length = 0;
        transfer->interrupted = true;
        if (transfer->gpu && transfer->is_sink)
            gpu_flush(transfer->gpu);
    }
}

void transfers_resume(struct session *session)
{
    LIST_EACH (node, &session->transfers) {
        struct transfer *const transfer = CONTAINER_OF(node, struct transfer, session_node);
        const bool lacking = transfer->is_sink && transfer->done < transfer->length;
        transfer->awaits_source = lacking && transfer->of_get;
        if (lacking && !transfer->of_get)
            sink_send_cts(session, transfer, transfer->allows_copy);
        else if (transfer->of_get && !transfer->is_sink)
            source_request_cts(session, transfer);
    }
}
