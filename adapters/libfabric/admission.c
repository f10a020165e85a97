/* Who may connect to an MPI's endpoint. Its launcher hands the address around unencrypted, so the
 * secret in it proves nothing. A newcomer therefore waits until its own address is in the address
 * vector, except during MPI_Comm_accept, which invites whoever knows the port's name. */
#include "adapter.h"

/* MPICH 4 and 5 mark the tag of a request to connect by bit 52, and Intel MPI by bit 63. No other
 * receive from any source has a bit that high. */
enum { MESSAGE_TAG_BITS = 52 };

static const char *ask_to_wait(const weft_peer_report *newcomer, void *accepts_pending)
{
    return accepts_pending && atomic_load((atomic_size_t *)accepts_pending) > 0 ? NULL : "";
}

/* Other programs in the same shell see the parameters too, so only a rank is restricted. Open MPI
 * connects jobs through its launcher, so its acceptor needs no context. It must have none, since
 * btl/ofi's weft endpoint outlives `endpoint`. */
int admission_restrict(struct endpoint *endpoint, uint32_t format)
{
    const bool for_open_mpi = endpoint->serves_btl_ofi;
    endpoint->admits_only_av =
        own_rank() != WEFT_NO_RANK && format == FI_FORMAT_UNSPEC &&
        (for_open_mpi ? open_mpi_insert_every_process() : parameter_is_on("mpich"));
    if (!endpoint->admits_only_av)
        return WEFT_OK;
    return weft_set_acceptor(endpoint->weft, ask_to_wait,
                             for_open_mpi ? NULL : &endpoint->accepts_pending);
}

int admission_add(const struct endpoint *endpoint, const union name *name)
{
    weft_peer peer;
    if (!endpoint->admits_only_av || name_format(name) != FI_FORMAT_UNSPEC)
        return 0;
    /* A damaged address is reported when it is used. */
    return weft_peer_add_packed(endpoint->weft, name->packed, &peer) == WEFT_ERR_MEMORY ? -FI_ENOMEM
                                                                                        : 0;
}

bool admission_is_invitation(const struct endpoint *endpoint, weft_peer source, uint64_t tag)
{
    return endpoint->admits_only_av && source == WEFT_ANY_PEER && tag >> MESSAGE_TAG_BITS != 0;
}

/* Setting the acceptor again has weft ask it about those that wait. */
void admission_invite(struct endpoint *endpoint)
{
    if (endpoint->accepts_pending++ == 0)
        weft_set_acceptor(endpoint->weft, ask_to_wait, &endpoint->accepts_pending);
}

void admission_end_invitation(struct endpoint *endpoint)
{
    endpoint->accepts_pending--;
}
