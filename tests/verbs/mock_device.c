/* The mock's cards, their events and their memory. */
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mock.h"

#undef ibv_query_port
#undef ibv_reg_mr

struct mock_card mock_cards[MOCK_CARDS];
static size_t card_count;
static struct list memories = {&memories, &memories};
static uint32_t next_key;

void mock_abort(const char *rule)
{
    fprintf(stderr, "a rule of the card is broken: %s\n", rule);
    abort();
}

void mock_reset(size_t count)
{
    RULE(list_empty(&memories));
    for (size_t i = 0; i < MOCK_CARDS; i++) {
        RULE(!mock_cards[i].context && mock_cards[i].pairs == 0);
        mock_cards[i] = (struct mock_card){.pkeys = {0xffff}};
        /* Claims of cards are seen by the whole host, so the names are this process's own. */
        snprintf(mock_cards[i].device.name, IBV_SYSFS_NAME_MAX, "mock%zu_%d", i, getpid());
    }
    card_count = count;
}

struct mock_card *mock_card_of(struct ibv_context *context)
{
    return (struct mock_card *)context->device;
}

/* ---- Cards ---- */

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[MOCK_CARDS + 1];
    (void)num_devices;
    for (size_t i = 0; i <= card_count; i++)
        list[i] = i < card_count ? &mock_cards[i].device : NULL;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

static struct mock_memory *memory_add(struct ibv_pd *domain)
{
    struct mock_memory *const memory = calloc(1, sizeof *memory);
    memory->domain = domain;
    memory->key = ++next_key << 8;
    list_append(memories.next, &memory->node);
    return memory;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    struct mock_memory *const memory = memory_add(pd);
    memory->window = (struct ibv_mw){pd->context, pd, memory->key, .type = type};
    mock_card_of(pd->context)->windows++;
    return &memory->window;
}

static int dealloc_mw(struct ibv_mw *mw)
{
    mock_window_bind(mw, &(struct ibv_mw_bind_info){0});
    mock_card_of(mw->context)->windows--;
    list_remove(&((struct mock_memory *)mw)->node);
    free(mw);
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct mock_card *const card = (struct mock_card *)device;
    RULE(!card->context);
    card->context = calloc(1, sizeof *card->context);
    struct ibv_context *const context = &card->context->verbs.context;
    context->device = device;
    context->async_fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
    context->ops.alloc_mw = alloc_mw;
    context->ops.dealloc_mw = dealloc_mw;
    mock_install_queues(&context->ops);
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    struct mock_card *const card = mock_card_of(context);
    close(context->async_fd);
    free(card->context);
    card->context = NULL;
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    *device_attr = (struct ibv_device_attr){
        .device_cap_flags = mock_card_of(context)->has_no_windows ? 0 : IBV_DEVICE_MEM_WINDOW,
        .max_cqe = MOCK_RING,
        .max_srq_wr = MOCK_RING,
        .max_qp_rd_atom = 16,
        .max_qp_init_rd_atom = 16,
        .phys_port_cnt = 1,
    };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    const struct mock_card *const card = mock_card_of(context);
    (void)port_num;
    *(struct ibv_port_attr *)port_attr = (struct ibv_port_attr){
        .state = card->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .active_mtu = IBV_MTU_4096,
        .gid_tbl_len = 1,
        .max_msg_sz = 1 << 30,
        .pkey_tbl_len = sizeof card->pkeys / sizeof *card->pkeys,
        .lid = (uint16_t)(card - mock_cards + 1),
        .subnet_timeout = card->subnet_timeout,
        .active_width = 2,
        .active_speed = 64,
        .link_layer = IBV_LINK_LAYER_INFINIBAND,
    };
    return 0;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): libibverbs's name */
ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    (void)max_entries, (void)flags, (void)entry_size;
    *entries = (struct ibv_gid_entry){
        {{0xfe, 0x80, [15] = (uint8_t)(mock_card_of(context) - mock_cards + 1)}}, .port_num = 1};
    return 1;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    (void)port_num;
    *pkey = htobe16(mock_card_of(context)->pkeys[index]);
    return 0;
}

/* ---- Events ---- */

void mock_raise(struct ibv_context *context, struct ibv_async_event event)
{
    struct mock_context *const own = mock_card_of(context)->context;
    RULE(own->event_count < MOCK_RING);
    own->events[own->event_count++] = event;
    eventfd_write(context->async_fd, 1);
}

void mock_take_down(struct mock_card *card)
{
    card->down = card->cut = true;
    mock_raise(&card->context->verbs.context,
               (struct ibv_async_event){{.port_num = 1}, IBV_EVENT_PORT_ERR});
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct mock_context *const own = mock_card_of(context)->context;
    if (eventfd_read(context->async_fd, &(eventfd_t){0}) != 0)
        return -1;
    *event = own->events[0];
    memmove(own->events, own->events + 1, --own->event_count * sizeof *event);
    if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
        mock_pair_drains(event->element.qp);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
}

/* ---- Memory ---- */

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *const domain = calloc(1, sizeof *domain);
    domain->context = context;
    return domain;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    LIST_EACH (node, &memories)
        RULE(CONTAINER_OF(node, struct mock_memory, node)->domain != pd);
    free(pd);
    return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    const size_t offset = (uintptr_t)addr % (size_t)getpagesize();
    const bool writes = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    RULE(!(access & IBV_ACCESS_REMOTE_WRITE) || (access & IBV_ACCESS_LOCAL_WRITE));
    if (madvise((uint8_t *)addr - offset, 1, writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)) {
        errno = EFAULT;
        return NULL;
    }
    struct mock_memory *const memory = memory_add(pd);
    memory->region = (struct ibv_mr){pd->context, pd, addr, length, 0, memory->key, memory->key};
    memory->rights = access;
    memory->start = iova;
    memory->length = length;
    memory->bytes = addr;
    mock_card_of(pd->context)->pinned += length;
    return &memory->region;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

/* Any file stands in for a dma-buf. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    const size_t lead = offset % (size_t)getpagesize();
    RULE(lead == iova % (size_t)getpagesize());
    if (access & IBV_ACCESS_MW_BIND) {
        errno = EINVAL;
        return NULL;
    }
    uint8_t *const bytes =
        mmap(NULL, lead + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(offset - lead));
    if (bytes == MAP_FAILED)
        return NULL;
    struct ibv_mr *const region =
        ibv_reg_mr_iova2(pd, bytes + lead, length, iova, (unsigned)access);
    ((struct mock_memory *)region)->mapped = true;
    return region;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct mock_memory *const memory = (struct mock_memory *)mr;
    const size_t lead = (uintptr_t)memory->bytes % (size_t)getpagesize();
    RULE(memory->children == 0);
    mock_land_writes(mock_card_of(mr->context));
    if (memory->mapped)
        munmap(memory->bytes - lead, lead + memory->length);
    mock_card_of(mr->context)->pinned -= memory->length;
    list_remove(&memory->node);
    free(memory);
    return 0;
}

struct mock_memory *mock_memory_find(const struct ibv_pd *domain, uint32_t key, uint64_t start,
                                     uint64_t length, uint32_t rights)
{
    LIST_EACH (node, &memories) {
        struct mock_memory *const at = CONTAINER_OF(node, struct mock_memory, node);
        if (at->key == key && at->domain == domain && (at->rights & rights) == rights &&
            start >= at->start && start + length <= at->start + at->length)
            return at;
    }
    return NULL;
}

void mock_window_bind(struct ibv_mw *window, const struct ibv_mw_bind_info *to)
{
    struct mock_memory *const memory = (struct mock_memory *)window;
    if (memory->parent)
        memory->parent->children--;
    memory->parent = NULL;
    memory->key = window->rkey = ibv_inc_rkey(window->rkey);
    memory->start = to->addr;
    memory->length = to->length;
    memory->rights = to->mw_access_flags;
    if (to->length == 0)
        return;
    struct mock_memory *const parent = memory->parent =
        mock_memory_find(window->pd, to->mr->lkey, to->addr, to->length,
                         IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE);
    RULE(parent);
    parent->children++;
    memory->bytes = parent->bytes + (to->addr - parent->start);
    memory->rights |= parent->rights & IBV_ACCESS_RELAXED_ORDERING;
}
