/* What the links of a device share: its completion queue, its receive queue and its buffers. */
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
    BLOCK_BYTES = BLOCK_BUFFERS * BUFFER_SIZE,
    BLOCK_RECEIVES = BLOCK_BUFFERS - BLOCK_BUFFERS / 4,
    BLOCKS_AT_FIRST = 4,
};

static size_t locked_by_provider(const struct verbs *verbs)
{
    size_t total = QUEUE_MEMORY + (size_t)verbs->block_count * BLOCK_BYTES;
    LIST_EACH (node, &verbs->registrations)
        total += CONTAINER_OF(node, struct registration, node)->length;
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

/* NULL sets errno. */
static void *map(size_t length)
{
    void *const memory =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, length, MADV_DONTFORK); /* or each fork would copy it */
    return memory;
}

/* ---- Buffers ---- */

void receives_post(struct device *device)
{
    struct buffers *const buffers = &device->buffers;
    while (buffers->spent_count > 0) {
        struct ibv_recv_wr requests[POST_AT_ONCE], *refused = requests;
        struct ibv_sge parts[POST_AT_ONCE];
        const uint32_t count = MIN(buffers->spent_count, POST_AT_ONCE);
        for (uint32_t i = 0; i < count; i++) {
            const size_t number = buffers->spent[buffers->spent_count - 1 - i];
            const uint8_t *const buffer = buffers->memory + number * BUFFER_SIZE;
            parts[i] = (struct ibv_sge){(uintptr_t)buffer, BUFFER_SIZE, buffer_key(device, buffer)};
            requests[i] = (struct ibv_recv_wr){RECEIVE_ID | number, &requests[i + 1], &parts[i], 1};
        }
        requests[count - 1].next = NULL;
        if (ibv_post_srq_recv(buffers->receives, requests, &refused) != 0) {
            buffers->spent_count -= (uint32_t)(refused - requests);
            return;
        }
        buffers->spent_count -= count;
    }
}

static bool add_block(struct device *device)
{
    struct buffers *const buffers = &device->buffers;
    const size_t first = (size_t)buffers->block_count * BLOCK_BUFFERS;
    buffers->blocks[buffers->block_count] =
        ibv_reg_mr(device->queues.domain, buffers->memory + first * BUFFER_SIZE, BLOCK_BYTES,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    if (!buffers->blocks[buffers->block_count])
        return false;
    buffers->block_count++;
    device->verbs->block_count++;
    for (size_t i = BLOCK_RECEIVES; i-- > 0;)
        buffers->spent[buffers->spent_count++] = (uint16_t)(first + i);
    for (size_t i = BLOCK_RECEIVES; i < BLOCK_BUFFERS; i++)
        buffers->free[buffers->free_count++] = buffers->memory + (first + i) * BUFFER_SIZE;
    receives_post(device);
    return true;
}

/* Adds up to `count` blocks. All devices together keep to BLOCKS_MAX, and to half of what may be
 * locked. While more could follow, the device is asked to report when few receives are left. */
static void add_spare_blocks(struct device *device, uint32_t count)
{
    struct buffers *const buffers = &device->buffers;
    const uint64_t allowed = MIN(BLOCKS_MAX, lockable_bytes() / 2 / BLOCK_BYTES);
    for (; buffers->block_count < buffers->block_max && device->verbs->block_count < allowed;
         count--) {
        if (count == 0)
            ibv_modify_srq(buffers->receives, &(struct ibv_srq_attr){.srq_limit = POST_AT_ONCE},
                           IBV_SRQ_LIMIT);
        if (count == 0 || !add_block(device))
            return;
    }
}

/* A packet that finds no receive waits for a millisecond. */
void buffers_grow(struct device *device)
{
    device->buffers.ran_low = false;
    add_spare_blocks(device, device->buffers.block_count);
}

static void buffers_stop(struct device *device)
{
    struct buffers *const buffers = &device->buffers;
    if (buffers->receives)
        ibv_destroy_srq(buffers->receives);
    for (size_t i = 0; i < buffers->block_count; i++)
        ibv_dereg_mr(buffers->blocks[i]);
    if (buffers->memory)
        munmap(buffers->memory, (size_t)BLOCKS_MAX * BLOCK_BYTES);
    device->verbs->block_count -= buffers->block_count;
    memset(buffers, 0, sizeof *buffers);
}

/* Returns what could not be done, with errno, or NULL. */
static const char *create_buffers(struct device *device)
{
    struct buffers *const buffers = &device->buffers;
    buffers->block_max = MAX(1, MIN(BLOCKS_MAX, device->limits.max_srq_wr / BLOCK_RECEIVES));
    struct ibv_srq_init_attr attributes = {
        .attr = {.max_wr = buffers->block_max * BLOCK_RECEIVES, .max_sge = 1}};
    if (!(buffers->memory = map((size_t)BLOCKS_MAX * BLOCK_BYTES)))
        return "map its buffers";
    if (!(buffers->receives = ibv_create_srq(device->queues.domain, &attributes)))
        return "make a shared receive queue";
    if (!add_block(device))
        return "register its buffers";
    if (buffers->spent_count > 0)
        return "post its receives";
    add_spare_blocks(device, BLOCKS_AT_FIRST - 1);
    return NULL;
}

static int refuse(const struct device *device, const char *what, char why[REASON_SIZE])
{
    const int error = errno ? errno : EIO;
    explain_refusal(device, what, error, BLOCK_BYTES, why);
    return error;
}

int buffers_start(struct device *device, char why[REASON_SIZE])
{
    int error = queues_start(device, why);
    const char *const failed = error || device->buffers.receives ? NULL : create_buffers(device);
    if (failed) {
        error = refuse(device, failed, why);
        buffers_stop(device);
    }
    return error;
}

/* ---- Queues ---- */

/* Returns what could not be done, with errno, or NULL. */
static const char *create_queues(struct device *device)
{
    struct queues *const queues = &device->queues;
    if (!(queues->domain = ibv_alloc_pd(device->context)))
        return "make a protection domain";
    if ((queues->scratch = map(SCRATCH_SIZE)))
        queues->scratch_region =
            ibv_reg_mr(queues->domain, queues->scratch, SCRATCH_SIZE,
                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    if (!queues->scratch_region)
        return "register its buffers";
    if (!(queues->channel = WITH_STDIO_HELD(ibv_create_comp_channel(device->context))))
        return "make a completion channel";
    queues->completions =
        ibv_create_cq(device->context, MIN(COMPLETIONS_AT_FIRST, device->limits.max_cqe), NULL,
                      queues->channel, 0);
    if (!queues->completions)
        return "make a completion queue";
    return events_watch(device, queues->channel->fd) ? NULL : "watch its completions";
}

int queues_start(struct device *device, char why[REASON_SIZE])
{
    struct verbs *const verbs = device->verbs;
    if (device->queues.domain)
        return 0;
    const char *const failed = create_queues(device);
    if (failed) {
        const int error = refuse(device, failed, why);
        queues_stop(device);
        return error;
    }
    device->inline_max = INLINE_WANTED;
    verbs->started[verbs->started_count++] = device;
    return 0;
}

void queues_stop(struct device *device)
{
    struct queues *const queues = &device->queues;
    buffers_stop(device);
    if (queues->completions)
        ibv_destroy_cq(queues->completions);
    if (queues->channel)
        ibv_destroy_comp_channel(queues->channel);
    if (queues->scratch_region)
        ibv_dereg_mr(queues->scratch_region);
    if (queues->scratch)
        munmap(queues->scratch, SCRATCH_SIZE);
    if (queues->domain)
        ibv_dealloc_pd(queues->domain);
    *queues = (struct queues){0};
}

/* Grows the completion queue. A failure is ignored: the queue overflows only if every rail fails at
 * once with all of its requests posted. */
void queues_make_room(struct device *device)
{
    const int needed = BUFFERS_MAX + (int)(device->rail_count + 1) * SEND_DEPTH;
    const int size = device->queues.completions->cqe;
    if (size < needed && size < device->limits.max_cqe)
        ibv_resize_cq(device->queues.completions, MIN(2 * needed, device->limits.max_cqe));
}
