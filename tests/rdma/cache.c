/* The cache of registrations, on the real kernel. A registration remembers the first byte that its
 * memory had, as a card keeps the pages that it has pinned. */
#include "cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/capability.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { SIZE = 256 << 10, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, RW = PROT_READ | PROT_WRITE };

struct pinned {
    uint8_t first;
    size_t length;
};

static struct cache cache;
static uint64_t registrations, setting;
static size_t pinned_bytes, pinned_max;
static int (*keep_from_child)(void *base, size_t length); /* as ibv_reg_mr() does */

static int pin(void *device, void *base, size_t length, bool writable, void **handle)
{
    (void)device, (void)writable;
    if (pinned_bytes + length > pinned_max)
        return ENOMEM;
    struct pinned *const made = *handle = malloc(sizeof *made);
    *made = (struct pinned){*(uint8_t *)base, length};
    pinned_bytes += length;
    return keep_from_child ? keep_from_child(base, length) : 0;
}

static void unpin(void *device, void *handle)
{
    (void)device;
    pinned_bytes -= ((struct pinned *)handle)->length;
    free(handle);
}

static uint64_t setting_number(const struct weft_core *self, const char *name)
{
    (void)self, (void)name;
    return setting;
}

static void log_nothing(const struct weft_core *self, enum weft_log_level level, const char *format,
                        ...)
{
    (void)self, (void)level, (void)format;
}

static void *allocate(const struct weft_core *self, size_t size)
{
    (void)self;
    return calloc(1, size);
}

static void release(const struct weft_core *self, void *memory, size_t size)
{
    (void)self, (void)size;
    free(memory);
}

static const struct weft_core core = {.setting_number = setting_number,
                                      .log = log_nothing,
                                      .allocate = allocate,
                                      .release = release,
                                      .registrations = &registrations};

static void open_cache(uint64_t bytes)
{
    static const struct cache_calls calls = {pin, unpin};
    setting = bytes;
    registrations = 0;
    pinned_max = SIZE_MAX;
    cache_open(&cache, &core, &calls);
}

static void open_or_skip(uint64_t bytes)
{
    open_cache(bytes);
    if (cache_descriptor(&cache) < 0)
        skip();
}

static int close_cache(void **state)
{
    (void)state;
    cache_close(&cache);
    return pinned_bytes != 0;
}

static uint8_t *map(void *at, size_t length, int flags)
{
    uint8_t *const memory = mmap(at, length, RW, flags | (at ? MAP_FIXED : 0), -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

/* The first byte, as the card would send it. */
static uint8_t sent_from(uint8_t *base, size_t length)
{
    struct cache_entry *entry;
    assert_int_equal(cache_acquire(&cache, &cache, base, length, false, &entry), 0);
    const uint8_t first = ((const struct pinned *)entry->handle)->first;
    cache_release(&cache, entry);
    return first;
}

static void a_thousand_uses_of_a_buffer_and_its_parts_register_once(void **state)
{
    (void)state;
    open_or_skip(4 * SIZE);
    uint8_t *const buffer = map(NULL, SIZE, ANONYMOUS);
    assert_int_equal(madvise(buffer, SIZE / 2, MADV_DONTDUMP), 0); /* now it is two mappings */
    for (size_t i = 0; i < 1000; i++)
        sent_from(buffer + i, SIZE - 2 * i);
    assert_int_equal(registrations, 1);
    struct cache_entry *entry;
    assert_int_equal(cache_acquire(&cache, "another device", buffer, SIZE, true, &entry), 0);
    assert_int_equal(registrations, 2);
    cache_retire(&cache, entry);
    cache_release(&cache, entry);
    assert_int_equal(pinned_bytes, SIZE);
}

static void unmap(uint8_t *buffer)
{
    assert_int_equal(munmap(buffer, SIZE), 0);
    map(buffer, SIZE, ANONYMOUS);
}

static void map_on_top(uint8_t *buffer)
{
    map(buffer, SIZE, ANONYMOUS);
}

static void move(uint8_t *from, uint8_t *to, int flags)
{
    assert_int_equal(
        syscall(SYS_mremap, from, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to), to);
}

static void move_away(uint8_t *buffer)
{
    move(buffer, map(NULL, SIZE, ANONYMOUS), 0);
    map(buffer, SIZE, ANONYMOUS);
}

static void move_the_pages_away(uint8_t *buffer)
{
    move(buffer, map(NULL, SIZE, ANONYMOUS), MREMAP_DONTUNMAP);
}

static void move_on_top(uint8_t *buffer)
{
    move(map(NULL, SIZE, ANONYMOUS), buffer, 0);
}

static void discard(uint8_t *buffer)
{
    assert_int_equal(madvise(buffer, SIZE, MADV_DONTNEED), 0);
}

static void discard_one_page_lazily(uint8_t *buffer)
{
    assert_int_equal(madvise(buffer + SIZE / 2, (size_t)getpagesize(), MADV_FREE), 0);
}

static void attach_on_top(uint8_t *buffer)
{
    const int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    assert_ptr_equal(shmat(segment, buffer, SHM_REMAP), buffer);
    assert_int_equal(shmctl(segment, IPC_RMID, NULL), 0);
}

static void attach_and_map_again(uint8_t *buffer)
{
    attach_on_top(buffer);
    unmap(buffer);
    struct cache_entry *entry;
    assert_int_equal(cache_acquire(&cache, "another device", buffer, 1, true, &entry), 0);
    cache_release(&cache, entry);
}

static void new_pages_at_the_same_address_are_registered_anew(void **state)
{
    (void)state;
    static void (*const changes[])(uint8_t *) = {
        unmap,       map_on_top, move_away,     move_the_pages_away, discard_one_page_lazily,
        move_on_top, discard,    attach_on_top, attach_and_map_again};
    open_or_skip(64 * SIZE);
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++) {
        uint8_t *const buffer = map(NULL, SIZE, ANONYMOUS);
        *buffer = 1;
        assert_int_equal(sent_from(buffer, SIZE), 1);
        *buffer = 2;
        assert_int_equal(sent_from(buffer, SIZE), 1); /* so it is cached */
        changes[i](buffer);
        *buffer = 3;
        assert_int_equal(sent_from(buffer, SIZE), 3);
    }
}

static void a_heap_that_shrinks_and_grows_is_registered_anew(void **state)
{
    (void)state;
    open_or_skip(4 * SIZE);
    free(malloc(SIZE / 4)); /* so that malloc() leaves the break alone meanwhile */
    uint8_t *const end = sbrk(0), *const buffer = end + SIZE - (uintptr_t)end % SIZE;
    for (uint8_t round = 1; round <= 2; round++) {
        assert_int_equal(brk(buffer + SIZE), 0);
        *buffer = round;
        assert_int_equal(sent_from(buffer, SIZE), round);
        assert_int_equal(sent_from(buffer, SIZE), round);
        assert_int_equal(brk(end), 0);
    }
    assert_int_equal(registrations, 2);
}

static void *unmap_in_thread(void *buffer)
{
    munmap(buffer, SIZE);
    return NULL;
}

/* The address is free before the other thread's event is even queued. */
static void an_address_that_another_thread_is_still_unmapping_is_registered_anew(void **state)
{
    (void)state;
    open_or_skip(4 * SIZE);
    uint8_t *const buffer = map(NULL, 3 * SIZE, ANONYMOUS) + SIZE;
    for (uint8_t round = 1; round < 100; round++) {
        pthread_t thread;
        sent_from(buffer, SIZE);
        assert_int_equal(pthread_create(&thread, NULL, unmap_in_thread, buffer), 0);
        while (mmap(buffer, SIZE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != buffer)
            sched_yield();
        *buffer = round;
        sent_from(buffer + SIZE - 1, 2); /* subscribes the new mapping */
        assert_int_equal(sent_from(buffer, SIZE), round);
        assert_int_equal(pthread_join(thread, NULL), 0);
    }
}

static void memory_with_a_file_behind_it_is_not_kept(void **state)
{
    (void)state;
    open_or_skip(4 * SIZE);
    const int file = memfd_create("cache", MFD_CLOEXEC);
    assert_int_equal(ftruncate(file, SIZE), 0);
    uint8_t *const buffers[] = {map(NULL, SIZE, MAP_SHARED | MAP_ANONYMOUS),
                                mmap(NULL, SIZE, RW, MAP_SHARED, file, 0),
                                mmap(NULL, SIZE, RW, MAP_PRIVATE, file, 0)};
    for (size_t i = 0; i < 3; i++) {
        sent_from(buffers[i], SIZE);
        assert_int_equal(pinned_bytes, 0);
    }
    close(file);
}

/* Reading them takes as long as there are mappings, and a large program has thousands. */
static void shared_memory_and_a_watched_mapping_need_no_list_of_mappings(void **state)
{
    (void)state;
    struct inotify_event event;
    open_or_skip(4 * SIZE);
    uint8_t *const shared = map(NULL, SIZE, MAP_SHARED | MAP_ANONYMOUS);
    uint8_t *const own = map(NULL, 8 * SIZE, ANONYMOUS);
    const int opens = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    assert_true(inotify_add_watch(opens, "/proc/self/maps", IN_OPEN) >= 0);
    sent_from(own, SIZE);
    assert_int_equal(read(opens, &event, sizeof event), sizeof event);
    *shared = 1;
    for (size_t i = 1; i < 8; i++) {
        sent_from(shared, SIZE);
        sent_from(own + i * SIZE, SIZE);
    }
    assert_int_equal(read(opens, &event, sizeof event), -1);
    close(opens);

    uint8_t *const last = own + 7 * SIZE;
    *last = 1;
    assert_int_equal(sent_from(last, SIZE), 0); /* so it is cached */
    discard(last);
    *last = 2;
    assert_int_equal(sent_from(last, SIZE), 2);
}

static void watched_memory_faults_and_grows_as_ever_and_is_let_go_when_unmapped(void **state)
{
    (void)state;
    open_or_skip(4 * SIZE);
    uint8_t *buffer = map(NULL, 4 * SIZE, ANONYMOUS);
    sent_from(buffer + SIZE, SIZE);
    assert_int_equal(getcwd((char *)buffer + 3 * SIZE, SIZE)[0], '/'); /* a fault in the kernel */
    memset(buffer, 1, 4 * SIZE);
    assert_int_equal(pinned_bytes, SIZE);
    assert_ptr_not_equal(buffer = mremap(buffer, 4 * SIZE, 64 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
    assert_int_equal(munmap(buffer, 64 * SIZE), 0);
    assert_int_equal(poll(&(struct pollfd){cache_descriptor(&cache), POLLIN, 0}, 1, 60000), 1);
    cache_collect(&cache);
    assert_int_equal(pinned_bytes, 0);
}

static void the_least_recently_used_goes_first_and_none_in_use(void **state)
{
    (void)state;
    struct cache_entry *held;
    open_or_skip(2 * SIZE);
    uint8_t *const buffer = map(NULL, 8 * SIZE, ANONYMOUS);
    assert_int_equal(cache_acquire(&cache, &cache, buffer, SIZE, true, &held), 0);
    static const size_t order[] = {1, 2, 1, 3, 1, 0};
    for (size_t i = 0; i < sizeof order / sizeof *order; i++)
        sent_from(buffer + order[i] * SIZE, SIZE);
    assert_int_equal(registrations, 4);
    sent_from(buffer + 4 * SIZE, 4 * SIZE); /* too long to keep */
    assert_int_equal(pinned_bytes, 3 * SIZE);

    pinned_max = pinned_bytes; /* the kernel refuses more, so the unused ones must go */
    sent_from(buffer + 4 * SIZE, 2 * SIZE);
    map_on_top(buffer);
    cache_flush(&cache);
    assert_int_equal(pinned_bytes, SIZE);
    cache_release(&cache, held);
}

static void many_small_buffers_do_not_use_up_a_cards_keys(void **state)
{
    (void)state;
    enum { BUFFERS = 1500 };
    const size_t page = (size_t)getpagesize();
    open_or_skip(UINT64_MAX);
    uint8_t *const buffer = map(NULL, BUFFERS * page, ANONYMOUS);
    for (size_t i = 0; i < BUFFERS; i++)
        sent_from(buffer + i * page, page);
    assert_in_range(pinned_bytes / page, 1, BUFFERS - 1);
}

static void expect_success(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void a_child_has_a_cache_of_its_own_within_its_limit_on_locked_memory(void **state)
{
    (void)state;
    open_or_skip(64 * SIZE);
    uint8_t *const buffer = map(NULL, 8 * SIZE, ANONYMOUS);
    sent_from(buffer, SIZE);
    const pid_t child = fork();
    if (child == 0) {
        struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
        syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){0});
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4 * SIZE, 4 * SIZE});
        pinned_bytes = 0;
        open_cache(64 * SIZE);
        for (size_t i = 8; i-- > 0;)
            sent_from(buffer + i * SIZE, SIZE);
        unmap(buffer);
        *buffer = 7;
        _exit(sent_from(buffer, SIZE) != 7 || pinned_bytes == 0 || pinned_bytes >= 4 * SIZE);
    }
    expect_success(child);
    sent_from(buffer, SIZE);
    assert_int_equal(registrations, 1);
}

/* Such a child runs no fork handler, and so keeps the monitor's descriptor open. */
static void unmapping_after_the_close_does_not_wait_for_a_cloned_child(void **state)
{
    int ends[2];
    open_or_skip(4 * SIZE);
    uint8_t *const buffer = map(NULL, SIZE, ANONYMOUS);
    sent_from(buffer, SIZE);
    assert_int_equal(pipe(ends), 0);
    const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        close(ends[1]);
        syscall(SYS_exit_group, read(ends[0], buffer, 1));
    }
    assert_int_equal(close_cache(state), 0);
    unmap(buffer);
    close(ends[0]);
    close(ends[1]);
    expect_success(child);
}

static void nothing_is_kept_if_the_setting_forbids_it(void **state)
{
    (void)state;
    open_cache(0);
    sent_from(map(NULL, SIZE, ANONYMOUS), SIZE);
    assert_true(registrations == 1 && pinned_bytes == 0);
}

/* As UCX and NCCL do. It cannot be undone, so this test is the last. */
static void a_child_lacks_no_kept_page_after_another_library_called_ibv_fork_init(void **state)
{
    (void)state;
    void *const verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);
    if (!verbs)
        skip();
    int (*const fork_init)(void) = dlsym(verbs, "ibv_fork_init");
    assert_int_equal(fork_init(), 0);
    keep_from_child = dlsym(verbs, "ibv_dontfork_range");
    open_cache(4 * SIZE);
    uint8_t *const buffer = map(NULL, SIZE, ANONYMOUS);
    sent_from(buffer, SIZE);
    const pid_t child = fork();
    if (child == 0)
        _exit(pinned_bytes > 0 && msync(buffer, SIZE, MS_ASYNC) != 0);
    expect_success(child);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_teardown(name, close_cache)
    const struct CMUnitTest tests[] = {
        CASE(a_thousand_uses_of_a_buffer_and_its_parts_register_once),
        CASE(new_pages_at_the_same_address_are_registered_anew),
        CASE(a_heap_that_shrinks_and_grows_is_registered_anew),
        CASE(an_address_that_another_thread_is_still_unmapping_is_registered_anew),
        CASE(memory_with_a_file_behind_it_is_not_kept),
        CASE(shared_memory_and_a_watched_mapping_need_no_list_of_mappings),
        CASE(watched_memory_faults_and_grows_as_ever_and_is_let_go_when_unmapped),
        CASE(the_least_recently_used_goes_first_and_none_in_use),
        CASE(many_small_buffers_do_not_use_up_a_cards_keys),
        CASE(a_child_has_a_cache_of_its_own_within_its_limit_on_locked_memory),
        CASE(unmapping_after_the_close_does_not_wait_for_a_cloned_child),
        CASE(nothing_is_kept_if_the_setting_forbids_it),
        CASE(a_child_lacks_no_kept_page_after_another_library_called_ibv_fork_init),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
