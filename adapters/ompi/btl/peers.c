/* Publishing this process's address, and turning Open MPI's processes into weft's peers. */
#include "btl.h"

#include <inttypes.h>
#include <ompi/communicator/communicator.h>
#include <ompi/runtime/mpiruntime.h>
#include <opal/mca/btl/base/base.h>
#include <pthread.h>

#if OMPI_MAJOR_VERSION >= 5
#include <ompi/runtime/params.h>
#include <opal/mca/pmix/pmix-internal.h>
#define MODEX_SCOPE PMIX_GLOBAL
#else
#include <opal/mca/pmix/pmix.h>
#define MODEX_SCOPE OPAL_PMIX_GLOBAL
#endif

/* Guards `names`, and keeps threads from fetching one address at once, which can hang PMIx 5.0. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static opal_process_name_t *names; /* by peer; invalid if only the peer has connected */
static size_t name_count;
static mca_btl_base_module_error_cb_fn_t on_error;
static bool has_broker;

static unsigned generation; /* how often this process has closed the BTL before */

/* A process that starts MPI again has a new address, but PMIx 5.0 keeps the first value of a key.
 * All ranks of a job start again together, so they agree on a new key. Other jobs use the first. */
static char *address_key(unsigned for_generation)
{
    char *key;
    if (asprintf(&key, "btl.weft.address.%u", for_generation) < 0)
        abort_job("out of memory.");
    return key;
}

static void remember(weft_peer peer, opal_process_name_t name)
{
    if (peer >= name_count) {
        const size_t count = 2 * (size_t)peer + 1;
        names = must_have(reallocarray(names, count, sizeof *names));
        while (name_count < count)
            names[name_count++] = opal_name_invalid;
    }
    names[peer] = name;
}

static opal_process_name_t name_of(weft_peer peer)
{
    pthread_mutex_lock(&lock);
    const opal_process_name_t name = peer < name_count ? names[peer] : opal_name_invalid;
    pthread_mutex_unlock(&lock);
    return name;
}

static weft_peer peer_named(opal_process_name_t name)
{
    char *address = NULL;
    size_t size = 0;
    int status;
    weft_peer peer = WEFT_ANY_PEER;
    pthread_mutex_lock(&lock);
    char *const key = address_key(name.jobid == OPAL_PROC_MY_NAME.jobid ? generation : 0);
    OPAL_MODEX_RECV_STRING(status, key, &name, (void **)&address, &size);
    free(key);
    if (status == OPAL_SUCCESS && address && size > 0) {
        address[size - 1] = '\0';
        must(weft_peer_add(btl.weft, address, &peer));
        remember(peer, name);
    }
    pthread_mutex_unlock(&lock);
    free(address);
    return peer;
}

static weft_peer peer_of(const opal_proc_t *process)
{
    return peer_named(process->proc_name);
}

/* A process of another job is one that Open MPI has heard of, in a spawn or a connect. */
static bool is_of_another_job(weft_peer peer, opal_vpid_t rank)
{
    size_t count;
    bool found = false;
    ompi_proc_t **const processes = must_have(ompi_proc_all(&count));
    for (size_t i = 0; i < count; i++) {
        const opal_process_name_t name = processes[i]->super.proc_name;
        found = found || (name.vpid == rank && peer_named(name) == peer);
        OBJ_RELEASE(processes[i]);
    }
    free(processes);
    return found;
}

/* The rank is only the peer's own word, but its address holds the GUID that it has proved. */
static bool was_launched(weft_peer peer, opal_vpid_t rank)
{
    const opal_process_name_t claimed = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = rank};
    return name_of(peer).vpid != OPAL_VPID_INVALID ||
           (rank < ompi_process_info.num_procs && peer_named(claimed) == peer) ||
           is_of_another_job(peer, rank);
}

void peer_verify(weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    char text[512];
    must(weft_peer_info(btl.weft, peer, &report));
    if (was_launched(peer, report.rank)) {
        must(weft_peer_set_context(btl.weft, peer, &btl));
        return;
    }
    snprintf(text, sizeof text,
             "a message came by %s %s from a process that the launcher does not know. It had this "
             "rank's address or key, so check who can read the launcher's traffic.",
             report.provider, report.path);
    abort_job(text);
}

/* Rank 0 passes on requests to connect back through a one-way firewall. Only in MPI_Init, since
 * under MPI sessions some ranks may never publish an address. */
static void choose_broker(void)
{
    const uint32_t size = ompi_process_info.num_procs;
    opal_process_name_t name = OPAL_PROC_MY_NAME;
    if (has_broker || ompi_mpi_state != OMPI_MPI_STATE_INIT_STARTED ||
        (uint32_t)opal_process_info.num_local_peers + 1 >= size)
        return;
    has_broker = true;
    for (name.vpid = 1; OPAL_PROC_MY_NAME.vpid == 0 && name.vpid < size; name.vpid++)
        peer_named(name);
    name.vpid = 0;
    const weft_peer broker = peer_named(name);
    if (broker != WEFT_ANY_PEER)
        must(weft_set_broker(btl.weft, broker, size));
}

/* Mostly called for one process, at its first use, and then without `reachable`. */
static int add_processes(mca_btl_base_module_t *module, size_t count, opal_proc_t **processes,
                         struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    (void)module;
    choose_broker();
    for (size_t i = 0; i < count; i++) {
        const weft_peer peer = peer_of(processes[i]);
        endpoints[i] = NULL;
        if (peer == WEFT_ANY_PEER)
            continue;
        endpoints[i] = must_have(malloc(sizeof *endpoints[i]));
        endpoints[i]->peer = peer;
        if (reachable)
            opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

static bool group_has_job(ompi_group_t *group, opal_jobid_t job)
{
    for (int rank = 0; group && rank < ompi_group_size(group); rank++)
        if (ompi_group_get_proc_name(group, rank).jobid == job)
            return true;
    return false;
}

/* As MPI defines it: some communicator still has a process of that job. */
static bool is_connected_to(opal_jobid_t job)
{
    for (int i = 0; i < opal_pointer_array_get_size(&ompi_mpi_communicators); i++) {
        const ompi_communicator_t *const communicator =
            opal_pointer_array_get_item(&ompi_mpi_communicators, i);
        /* Open MPI reserves an entry by storing a small number in it. */
        if ((uintptr_t)communicator > sizeof(void *) &&
            (group_has_job(communicator->c_local_group, job) ||
             group_has_job(communicator->c_remote_group, job)))
            return true;
    }
    return false;
}

bool peer_failure_is_survivable(weft_peer peer)
{
    const opal_process_name_t name = name_of(peer);
    const bool known = name.vpid != OPAL_VPID_INVALID;
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) {
        if (known && on_error)
            on_error(&btl.module, MCA_BTL_ERROR_FLAGS_NONFATAL, opal_proc_for_name(name),
                     (char *)weft_last_error());
        return true;
    }
#endif
    /* Disconnecting sends to every process of the other job, so those are all known. */
    return known && name.jobid != OPAL_PROC_MY_NAME.jobid && !is_connected_to(name.jobid);
}

static int register_error(mca_btl_base_module_t *module, mca_btl_base_module_error_cb_fn_t callback)
{
    (void)module;
    on_error = callback;
    return OPAL_SUCCESS;
}

static void report_traffic(weft_peer peer, opal_process_name_t name)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    if (weft_peer_info(btl.weft, peer, &report) != WEFT_OK || !report.provider[0])
        return;
    opal_output_verbose(1, opal_btl_base_framework.framework_output,
                        "weft: rank %u and %srank %u: %" PRIu64 " bytes sent, %" PRIu64
                        " received by %s %s, cipher %s",
                        OPAL_PROC_MY_NAME.vpid,
                        name.jobid == OPAL_PROC_MY_NAME.jobid ? "" : "another job's ", name.vpid,
                        report.bytes_sent, report.bytes_received, report.provider, report.path,
                        report.cipher);
}

/* The peer stays until weft_close(), since its process may still be using the session. */
static int remove_processes(mca_btl_base_module_t *module, size_t count, opal_proc_t **processes,
                            struct mca_btl_base_endpoint_t **endpoints)
{
    (void)module, (void)processes;
    for (size_t i = 0; i < count; i++)
        free(endpoints[i]);
    return OPAL_SUCCESS;
}

static void publish(unsigned for_generation)
{
    char address[WEFT_ADDRESS_MAX], *const key = address_key(for_generation);
    int status;
    must(weft_address(btl.weft, address));
    OPAL_MODEX_SEND_STRING(status, MODEX_SCOPE, key, address, strlen(address) + 1);
    free(key);
    if (status != OPAL_SUCCESS)
        abort_job("the launcher did not take this rank's address.");
}

void peers_open(void)
{
    publish(0);
    if (generation > 0)
        publish(generation);
    btl.module.btl_add_procs = add_processes;
    btl.module.btl_del_procs = remove_processes;
    btl.module.btl_register_error = register_error;
    btl.peer_of = peer_of;
}

void peers_close(void)
{
    for (weft_peer peer = 0; peer < name_count; peer++)
        if (names[peer].vpid != OPAL_VPID_INVALID)
            report_traffic(peer, names[peer]);
    free(names);
    names = NULL;
    name_count = 0;
    generation++;
}
