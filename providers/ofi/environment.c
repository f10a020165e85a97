/* Defaults of libfabric that only environment variables can change. It reads them once, so they are
 * set just while it starts. */
#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>

#include "ofi.h"

/* OFI_GETINFO_HIDDEN, which libfabric keeps out of its headers. */
#define LIST_HIDDEN (1ULL << 60)

/* Below 1.18, the first two generations of EFA leave their RDMA off. Dma-bufs need 1.20. */
#ifdef FI_MR_DMABUF
#define VERSION_WANTED FI_VERSION(1, 20)
#else
#define VERSION_WANTED FI_VERSION(1, 18)
#endif

/* As libibverbs numbers them. */
enum fork_support { FORK_DISABLED, FORK_ENABLED, FORK_UNNEEDED, FORK_UNKNOWN };

/* libfabric has loaded libibverbs if it has EFA. Before rdma-core 35 that cannot be asked. */
static enum fork_support fork_support(void)
{
    enum fork_support (*const ask)(void) = dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized");
    return ask ? ask() : FORK_UNKNOWN;
}

bool forks_lose_pages(void)
{
    const enum fork_support support = fork_support();
    return support == FORK_ENABLED || support == FORK_UNKNOWN;
}

/* The variable that asks for huge pages, beside which EFA refuses to support fork(); or NULL. */
static const char *huge_pages_demand(void)
{
    static const char *const refusals[] = {"0", "false", "no", "off"};
    const char *const value = secure_getenv("FI_EFA_USE_HUGE_PAGE");
    bool demanded = value;
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals && demanded; i++)
        demanded = strcasecmp(value, refusals[i]) != 0;
    if (demanded)
        return "FI_EFA_USE_HUGE_PAGE";
    return secure_getenv("RDMAV_HUGEPAGES_SAFE") ? "RDMAV_HUGEPAGES_SAFE" : NULL;
}

static bool needs_fork_support(const struct weft_core *core)
{
    static atomic_bool warned;
    if (fork_support() == FORK_UNNEEDED)
        return false;
    const char *const obstacle = huge_pages_demand();
    if (obstacle && !atomic_exchange(&warned, true))
        core->log(core, WEFT_LOG_WARN,
                  "ofi: libfabric will abort this process if it calls fork(). Unset %s, or use "
                  "Linux 5.13 and rdma-core 35 or later.",
                  obstacle);
    return !obstacle;
}

static bool has_soft_roce(void)
{
    glob_t found;
    const bool any = glob("/sys/class/infiniband/*/parent", 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

int get_info(const struct weft_core *core, enum family family, const struct fi_info *hints,
             struct fi_info **infos)
{
    const bool verbs = family == FAMILY_VERBS, efa = family == FAMILY_EFA;
    struct {
        bool set;
        const char *name, *value;
    } variables[] = {
        /* Its cache of registrations hooks the allocator, and keeps closed keys alive. */
        {verbs, "FI_MR_CACHE_MAX_COUNT", "0"},
        /* Its buffers would lock 33 MiB. This is RXM_PACKET_SIZE. */
        {verbs, "FI_OFI_RXM_BUFFER_SIZE", "4096"},
        /* Its shared receive queue would take four times as many buffers as it begins with. */
        {verbs, "FI_OFI_RXM_MSG_RX_SIZE", "256"},
        /* Its completion queue for 1024 peers is larger than Soft-RoCE allows. */
        {verbs && has_soft_roce(), "FI_UNIVERSE_SIZE", "64"},
        /* It would abort the process at its first fork(). */
        {efa && needs_fork_support(core), "FI_EFA_FORK_SAFE", "1"},
    };
    enum { COUNT = sizeof variables / sizeof *variables };
    for (size_t i = 0; i < COUNT; i++)
        variables[i].set = variables[i].set && !secure_getenv(variables[i].name) &&
                           setenv(variables[i].name, variables[i].value, 0) == 0;
    /* MPI programs set FI_PROVIDER=weft, which must not hide the card from weft itself. */
    const int result = fi_getinfo(MIN(fi_version(), (uint32_t)VERSION_WANTED), NULL, NULL,
                                  efa ? LIST_HIDDEN : 0, hints, infos);
    for (size_t i = 0; i < COUNT; i++)
        if (variables[i].set)
            unsetenv(variables[i].name);
    return result;
}
