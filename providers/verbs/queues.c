/* What the links of a device share: its buffers, its receive queue and its completion queue. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "verbs.h"

enum {
    COMPLETIONS_AT_FIRST = 4096,
    POST_AT_ONCE = 32,
    INLINE_WANTED = 220,    /* with its headers, 256 bytes in the queue */
    QUEUE_MEMORY = 1 << 20, /* an estimate for the queues, which a NIC locks too */
};

static size_t buffer_bytes(const struct device *device)
{
    return (size_t)device->verbs->buffer_count * BUFFER_SIZE;
}

static size_t locked_by_provider(const struct verbs *verbs)
{
    size_t total = QUEUE_MEMORY;
    for (size_t i = 0; i < verbs->started_count; i++) {
        const struct device *const device = verbs->started[i];
        total += buffer_bytes(device);
        LIST_EACH (node, &device->registrations)
            total += CONTAINER_OF(node, struct registration, node)->region->length;
    }
    return total;
}

void explain_refusal(const struct device *device, const char *what, int error, size_t locking,
                     char why[REASON_SIZE])
{
    size_t limit_kib;
    if (blames_lock_limit(error, &limit_kib)) {
        snprintf(
            why, REASON_SIZE,
            "%s cannot %s: that needs at least %zu KiB of locked memory, and the limit is "
            "%zu KiB. Raise it with `ulimit -l unlimited`, or `--ulimit memlock=-1` in Docker.",
            device_name(device), what, (locked_by_provider(device->verbs) + locking) >> 10,
            limit_kib);
        return;
    }
    errno = error;
    snprintf(why, REASON_SIZE, "%s cannot %s: %m. Choose another with verbs_device.",
             device_name(device), what);
}

void receives_post(struct device *device)
{
    while (device->spent_count > 0) {
        struct ibv_recv_wr requests[POST_AT_ONCE], *refused = requests;
        struct ibv_sge parts[POST_AT_ONCE];
        const uint32_t count = MIN(device->spent_count, POST_AT_ONCE);
        for (uint32_t i = 0; i < count; i++) {
            const size_t number = device->spent[device->spent_count - 1 - i];
            parts[i] = (struct ibv_sge){(uintptr_t)(device->buffers + number * BUFFER_SIZE),
                                        BUFFER_SIZE, device->region->lkey};
            requests[i] = (struct ibv_recv_wr){RECEIVE_ID | number, &requests[i + 1], &parts[i], 1};
        }
        requests[count - 1].next = NULL;
        if (ibv_post_srq_recv(device->receives, requests, &refused) != 0) {
            device->spent_count -= (uint32_t)(refused - requests);
            return;
        }
        device->spent_count -= count;
    }
}

/* Returns what could not be done, with errno, or NULL. */
static const char *create_queues(struct device *device, uint32_t receive_count)
{
    if (!(device->domain = ibv_alloc_pd(device->context)))
        return "make a protection domain";
    void *const buffers = mmap(NULL, buffer_bytes(device), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED)
        return "map its buffers";
    device->buffers = buffers;
    madvise(buffers, buffer_bytes(device), MADV_DONTFORK); /* or each fork would copy them */
    device->region =
        ibv_reg_mr(device->domain, buffers, buffer_bytes(device), IBV_ACCESS_LOCAL_WRITE);
    if (!device->region)
        return "register its buffers";
    if (!(device->channel = WITH_STDIO_HELD(ibv_create_comp_channel(device->context))))
        return "make a completion channel";
    device->completions =
        ibv_create_cq(device->context, MIN(COMPLETIONS_AT_FIRST, device->limits.max_cqe), NULL,
                      device->channel, 0);
    if (!device->completions)
        return "make a completion queue";
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = receive_count, .max_sge = 1}};
    if (!(device->receives = ibv_create_srq(device->domain, &attributes)))
        return "make a shared receive queue";
    for (uint32_t i = receive_count; i > 0; i--)
        device->spent[device->spent_count++] = (uint16_t)(i - 1);
    receives_post(device);
    if (device->spent_count > 0)
        return "post its receives";
    return events_watch(device, device->channel->fd) ? NULL : "watch its completions";
}

int queues_start(struct device *device, char why[REASON_SIZE])
{
    struct verbs *const verbs = device->verbs;
    const uint32_t receive_count = verbs->buffer_count - verbs->buffer_count / 4;
    if (device->receives)
        return 0;
    const char *const failed = create_queues(device, receive_count);
    if (failed) {
        const int error = errno ? errno : EIO;
        explain_refusal(device, failed, error, buffer_bytes(device), why);
        queues_stop(device);
        return error;
    }
    for (size_t i = receive_count; i < verbs->buffer_count; i++)
        device->free[device->free_count++] = device->buffers + i * BUFFER_SIZE;
    device->inline_max = INLINE_WANTED;
    verbs->started[verbs->started_count++] = device;
    return 0;
}

void queues_stop(struct device *device)
{
    if (device->receives)
        ibv_destroy_srq(device->receives);
    if (device->completions)
        ibv_destroy_cq(device->completions);
    if (device->channel)
        ibv_destroy_comp_channel(device->channel);
    if (device->region)
        ibv_dereg_mr(device->region);
    if (device->buffers)
        munmap(device->buffers, buffer_bytes(device));
    if (device->domain)
        ibv_dealloc_pd(device->domain);
    memset(&device->domain, 0, sizeof *device - offsetof(struct device, domain));
}

/* Grows the completion queue. A failure is ignored: the queue overflows only if every link fails at
 * once with all of its requests posted. */
void queues_make_room(struct device *device)
{
    const int needed = BUFFERS_MAX + (int)(device->link_count + 1) * SEND_DEPTH;
    const int size = device->completions->cqe;
    if (size < needed && size < device->limits.max_cqe)
        ibv_resize_cq(device->completions, MIN(2 * needed, device->limits.max_cqe));
}
