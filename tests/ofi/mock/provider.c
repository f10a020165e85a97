/* What the mock offers, and to which hints. */
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "mock.h"

enum { EFA_MR_MODE = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY };

static bool forks_abort;
static struct fi_provider provider;

void broken(const char *rule)
{
    fprintf(stderr, "efa mock: broken rule: %s\n", rule);
    _exit(BROKEN_RULE);
}

bool mock_is(const char *word)
{
    const char *const words = getenv("EFA_MOCK");
    return words && strstr(words, word);
}

uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

bool by_chance(struct domain *domain, uint32_t odds)
{
    domain->random = domain->random * 6364136223846793005U + 1442695040888963407U;
    return (domain->random >> 33) % odds == 0;
}

static bool suits(const struct fi_info *hints, bool direct)
{
    const char *const fabric = hints->fabric_attr->name;
    const uint64_t caps = FI_MSG | FI_RMA | FI_REMOTE_COMM | (mock_is("gpu") ? FI_HMEM : 0);
    const int mr_mode =
        EFA_MR_MODE | (direct ? FI_MR_LOCAL : 0) | (hints->caps & FI_HMEM ? FI_MR_HMEM : 0);
    if (hints->ep_attr->type != FI_EP_RDM || (hints->domain_attr->mr_mode & mr_mode) != mr_mode ||
        (hints->caps & ~caps) || hints->tx_attr->msg_order ||
        (fabric && strcmp(fabric, direct ? "efa-direct" : "efa") != 0))
        return false;
    if (!direct)
        return hints->domain_attr->data_progress != FI_PROGRESS_AUTO;
    return !mock_is("old") && (hints->mode & FI_CONTEXT2) &&
           (!(hints->caps & FI_RMA) ||
            (mock_is("read") && mock_is("write") && (hints->mode & FI_RX_CQ_DATA)));
}

static struct fi_info *describe(const struct fi_info *hints, bool direct, int card)
{
    struct fi_info *const info = fi_allocinfo();
    RULE(info, "there is memory");
    info->caps = hints->caps | (hints->caps & FI_REMOTE_COMM ? 0 : FI_REMOTE_COMM | FI_LOCAL_COMM);
    info->mode = direct ? FI_CONTEXT2 : 0;
    info->addr_format = FI_ADDR_EFA;
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->max_msg_size = !direct ? SIZE_MAX : hints->caps & FI_RMA ? RMA_MAX : MTU;
    info->tx_attr->size = mock_is("deep") ? DEEP_SEND_QUEUE : SEND_QUEUE;
    info->rx_attr->size = mock_is("deep") ? DEEP_RECEIVE_QUEUE : RECEIVE_QUEUE;
    RULE(asprintf(&info->domain_attr->name, "mock%d-rdm", card) > 0, "there is memory");
    info->domain_attr->mr_mode = EFA_MR_MODE | (hints->domain_attr->mr_mode & FI_MR_LOCAL);
    info->domain_attr->mr_key_size = 4;
    info->fabric_attr->name = strdup(direct ? "efa-direct" : "efa");
    return info;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **infos)
{
    (void)version, (void)node, (void)service, (void)flags;
    struct fi_info **end = infos;
    const int cards = mock_is("six") ? 6 : 1 + mock_is("two");
    *end = NULL;
    provider.version = mock_is("lavish") ? FI_VERSION(204, 0) : FI_VERSION(205, 0);
    if (!hints || mock_is("absent"))
        return -FI_ENODATA;
    for (int direct = 1; direct >= 0; direct--) {
        for (int card = 0; card < cards && suits(hints, direct); card++) {
            *end = describe(hints, direct, card);
            end = &(*end)->next;
        }
    }
    return *infos ? 0 : -FI_ENODATA;
}

static int fabric_close(struct fid *fid)
{
    free(fid);
    return 0;
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    static struct fi_ops basics = {sizeof basics, .close = fabric_close};
    static struct fi_ops_fabric calls = {sizeof calls, .domain = domain_open,
                                         .eq_open = events_open, .trywait = queue_try_wait};
    if (forks_abort)
        pthread_atfork(abort, NULL, NULL);
    *fabric = calloc(1, sizeof **fabric);
    RULE(*fabric, "there is memory");
    **fabric = (struct fid_fabric){{FI_CLASS_FABRIC, context, &basics}, &calls, attr->api_version};
    return 0;
}

_Atomic bool unloading;

/* Slow, so that a thread that still polls is caught. */
static void clean_up(void)
{
    if (!mock_is("unload"))
        return;
    unloading = true;
    usleep(200000);
}

/* Of two providers with one name, libfabric keeps the one with the higher version. */
FI_EXT_INI;
FI_EXT_INI
{
    provider = (struct fi_provider){
        .version = FI_VERSION(9999, 0),
        .fi_version = FI_VERSION(1, 20),
        .name = "efa",
        .getinfo = get_info,
        .fabric = fabric_open,
        .cleanup = clean_up,
    };
    const char *const safe = getenv("FI_EFA_FORK_SAFE");
    const char *const huge_pages = getenv("FI_EFA_USE_HUGE_PAGE");
    RULE(!mock_is("fork") || !safe || !huge_pages || *huge_pages == '0',
         "support for fork excludes huge pages");
    forks_abort = mock_is("fork") && !safe;
    return &provider;
}
