/* Allocations. A device address is inaccessible, and the bytes are in a file that other processes
 * can map. No two allocations share a place in it, so a stale mapping never shows new bytes. */
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "private.h"

#define ARENA_SIZE ((size_t)16 << 30)
#define FILE_SIZE ((off_t)1 << 42)

struct handle {
    int pid, file;
    uint64_t file_offset, size;
    CUdeviceptr base;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static struct allocation *imported, *free_addresses;
static CUdeviceptr arena, arena_used;
static int file;
static uint64_t file_used, last_id;

static size_t whole_pages(size_t size)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

static int compare(const void *one, const void *other)
{
    const struct allocation *const a = one, *const b = other;
    return a->base + a->size <= b->base ? -1 : b->base + b->size <= a->base;
}

static struct allocation *find(CUdeviceptr address)
{
    pthread_mutex_lock(&lock);
    struct allocation **const node = tfind(&(struct allocation){address, 1}, &tree, compare);
    struct allocation *const found = node ? *node : NULL;
    pthread_mutex_unlock(&lock);
    return found;
}

struct allocation *allocation_of(CUdeviceptr address, size_t length)
{
    struct allocation *const found = find(address);
    REQUIRE(found ? length <= found->base + found->size - address : address - arena >= ARENA_SIZE);
    return found;
}

uint8_t *bytes_of(const struct allocation *allocation, CUdeviceptr address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes host addresses as numbers */
    return allocation ? allocation->bytes + (address - allocation->base) : (uint8_t *)address;
}

__attribute__((constructor)) static void make_arena(void)
{
    void *const start =
        mmap(NULL, ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    file = memfd_create("device", MFD_CLOEXEC);
    REQUIRE(start != MAP_FAILED && file >= 0 && ftruncate(file, FILE_SIZE) == 0);
    arena = (uintptr_t)start;
}

/* With the lock. A page is left between two allocations. */
static struct allocation *take_address(size_t size)
{
    struct allocation **at = &free_addresses;
    while (*at && whole_pages((*at)->size) != whole_pages(size))
        at = &(*at)->next;
    struct allocation *const taken = *at ? *at : malloc(sizeof *taken);
    REQUIRE(taken && arena_used + size < ARENA_SIZE);
    if (*at) {
        *at = taken->next;
        return taken;
    }
    taken->base = arena + arena_used;
    arena_used += whole_pages(size) + whole_pages(1);
    return taken;
}

/* Of this process's own file, unless it is imported. */
static struct allocation *create(enum kind kind, size_t size, int from, uint64_t file_offset)
{
    REQUIRE(size > 0);
    pthread_mutex_lock(&lock);
    struct allocation *const made = kind == PINNED ? calloc(1, sizeof *made) : take_address(size);
    if (kind != IMPORTED) {
        file_offset = file_used;
        file_used += whole_pages(size);
    }
    uint8_t *const bytes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, from, (off_t)file_offset);
    REQUIRE(made && bytes != MAP_FAILED);
    const CUdeviceptr base = kind == PINNED ? (uintptr_t)bytes : made->base;
    *made = (struct allocation){base, size, kind, current_context(), ++last_id, bytes, file_offset};
    REQUIRE(tsearch(made, &tree, compare));
    pthread_mutex_unlock(&lock);
    return made;
}

static void destroy(struct allocation *allocation)
{
    const size_t size = whole_pages(allocation->size);
    REQUIRE(allocation->copies == 0);
    pthread_mutex_lock(&lock);
    tdelete(allocation, &tree, compare);
    munmap(allocation->bytes, size);
    if (allocation->kind != IMPORTED)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)allocation->file_offset,
                  (off_t)size);
    allocation->next = free_addresses;
    if (allocation->kind == PINNED)
        free(allocation);
    else
        free_addresses = allocation;
    pthread_mutex_unlock(&lock);
}

static struct allocation *starting_at(CUdeviceptr base)
{
    struct allocation *const found = find(base);
    REQUIRE(found && found->base == base);
    return found;
}

/* ---- Allocating ---- */

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    *address = create(PLAIN, size, file, 0)->base;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL);
    *address = create(MANAGED, size, file, 0)->base;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    REQUIRE(!stream);
    *address = create(POOLED, size, file, 0)->base;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    REQUIRE(starting_at(address)->kind < IMPORTED);
    destroy(starting_at(address));
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **memory, size_t size)
{
    await_kernel();
    if (stand_in.refuses_pinning)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *memory = create(PINNED, size, file, 0)->bytes;
    stand_in.objects++;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags)
{
    REQUIRE(context_beside_capture() && flags == CU_MEMHOSTALLOC_PORTABLE);
    return cuMemAllocHost_v2(memory, size);
}

CUresult cuMemFreeHost(void *memory)
{
    struct allocation *const pinned = starting_at((uintptr_t)memory);
    REQUIRE(pinned->kind == PINNED && pinned->context == current_context());
    await_kernel();
    destroy(pinned);
    stand_in.objects--;
    return CUDA_SUCCESS;
}

/* ---- Asking ---- */

static void answer(CUpointer_attribute attribute, const struct allocation *about, void *to)
{
    const unsigned type = about->kind == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(CUcontext *)to = about->kind == POOLED ? NULL : about->context;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)to = type;
    else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        *(unsigned long long *)to = about->id;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED)
        memcpy(to, &(unsigned){about->kind == MANAGED}, sizeof(unsigned));
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)to = about->context->device;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
        memcpy(to, &(unsigned){about->kind == PLAIN}, sizeof(unsigned));
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *(CUdeviceptr *)to = about->base;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *(size_t *)to = about->size + (size_t)stand_in.unmapped;
    else if (attribute == CU_POINTER_ATTRIBUTE_MAPPED)
        memcpy(to, &(unsigned){1}, sizeof(unsigned));
    else
        broken(__func__, "an attribute that it knows");
}

/* An unknown address is no error. */
/* NOLINTNEXTLINE(readability-non-const-parameter): as cuda.h declares it */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers,
                                CUdeviceptr address)
{
    const struct allocation *const found = find(address);
    for (unsigned i = 0; found && i < count; i++)
        answer(asked[i], found, answers[i]);
    return CUDA_SUCCESS;
}

/* ---- Sharing ---- */

static int open_file(int pid, int descriptor)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, descriptor);
    return open(path, O_RDWR);
}

/* A real dma-buf begins with the range. This one has its file position there. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    const struct allocation *const found = allocation_of(address, 1);
    REQUIRE(found && current_context()->device == found->context->device);
    REQUIRE(!stand_in.lacks_dmabuf && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0);
    REQUIRE(address == whole_pages(address) && size == whole_pages(size));
    REQUIRE(address + size <= found->base + whole_pages(found->size));
    if (found->kind != PLAIN)
        return CUDA_ERROR_INVALID_VALUE;
    const int descriptor = *(int *)handle = open_file(getpid(), file);
    REQUIRE(lseek(descriptor, (off_t)(found->file_offset + address - found->base), SEEK_SET) >= 0);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *made, CUdeviceptr base)
{
    const struct allocation *const shared = starting_at(base);
    const struct handle handle = {getpid(), file, shared->file_offset, shared->size, base};
    REQUIRE(shared->kind == PLAIN && shared->context == context_beside_capture());
    stand_in.shares++;
    memcpy(made, &handle, sizeof handle);
    return stand_in.refuses_sharing ? CUDA_ERROR_MAP_FAILED : CUDA_SUCCESS;
}

static pthread_mutex_t import_lock = PTHREAD_MUTEX_INITIALIZER;

static CUresult import(const struct handle *handle, CUdeviceptr *base)
{
    struct allocation *mapping = imported;
    while (mapping && (mapping->owner_pid != handle->pid || mapping->owner_base != handle->base))
        mapping = mapping->next;
    if (mapping && mapping->file_offset != handle->file_offset)
        return CUDA_ERROR_ALREADY_MAPPED;
    if (!mapping) {
        const int from = open_file(handle->pid, handle->file);
        if (from < 0)
            return CUDA_ERROR_MAP_FAILED;
        mapping = create(IMPORTED, handle->size, from, handle->file_offset);
        close(from);
        mapping->owner_pid = handle->pid;
        mapping->owner_base = handle->base;
        mapping->next = imported;
        imported = mapping;
    }
    mapping->opens++;
    stand_in.mappings++;
    *base = mapping->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *base, CUipcMemHandle given, unsigned flags)
{
    struct handle handle;
    memcpy(&handle, &given, sizeof handle);
    REQUIRE(context_beside_capture() && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    REQUIRE(handle.pid != getpid());
    await_kernel();
    stand_in.opens++;
    pthread_mutex_lock(&import_lock);
    const CUresult result =
        stand_in.refuses_mapping ? CUDA_ERROR_MAP_FAILED : import(&handle, base);
    pthread_mutex_unlock(&import_lock);
    return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base)
{
    struct allocation *const mapping = starting_at(base), **at = &imported;
    REQUIRE(mapping->kind == IMPORTED && mapping->context == context_beside_capture());
    await_kernel();
    pthread_mutex_lock(&import_lock);
    if (--mapping->opens == 0) {
        while (*at != mapping)
            at = &(*at)->next;
        *at = mapping->next;
        destroy(mapping);
    }
    stand_in.mappings--;
    pthread_mutex_unlock(&import_lock);
    return CUDA_SUCCESS;
}
