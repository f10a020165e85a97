/* Probing memory gives the same answers on every kernel, and changes no byte. */
#include "unit.h"

#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 600 };

static size_t page;

static uint8_t *map_pages(void)
{
    uint8_t *const base =
        mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(base != MAP_FAILED);
    for (size_t i = 0; i < PAGES * page; i++)
        base[i] = (uint8_t)(i % 251);
    return base;
}

static void expect(const struct iovec *parts, size_t length, bool readable, bool writable)
{
    /* The second is that of a kernel which cannot be asked about mappings. */
    struct prober probers[] = {{0}, {.maps = -1}};
    for (size_t i = 0; i < COUNT_OF(probers); i++) {
        assert_int_equal(probe_parts(&probers[i], parts, length, PROBE_READ), readable);
        assert_int_equal(probe_parts(&probers[i], parts, length, PROBE_WRITE), writable);
        assert_true(probe_parts(&probers[i], &(struct iovec){&page, 1}, 1, PROBE_WRITE));
        assert_int_equal(page, getpagesize());
        prober_close(&probers[i]);
    }
}

static void expect_range(void *start, size_t length, bool readable, bool writable)
{
    expect(&(struct iovec){start, length}, length, readable, writable);
}

TEST(good_memory_passes_unchanged)
{
    uint8_t *const base = map_pages();
    expect_range(base + 3, PAGES * page - 3, true, true);
    for (size_t i = 0; i < PAGES * page; i++)
        assert_true(base[i] == i % 251);
}

TEST(one_byte_on_a_bad_page_is_found)
{
    uint8_t *const base = map_pages(), *const last = base + (PAGES - 1) * page;
    const size_t length = (size_t)(last - base);
    const int empty = memfd_create("empty", MFD_CLOEXEC);
    assert_int_equal(mprotect(last, page, PROT_READ), 0);
    expect_range(base + 1, length, true, false);
    assert_int_equal(mprotect(last, page, PROT_NONE), 0);
    expect_range(base + 1, length, false, false);
    assert_ptr_equal(mmap(last, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, empty, 0),
                     last);
    expect_range(base + 1, length, false, false);
    assert_int_equal(munmap(last, page), 0);
    expect_range(base + 1, length, false, false);
    expect_range(base + 1, length - 1, true, true);
    close(empty);
}

TEST(a_bad_page_between_two_parts_does_not_count)
{
    uint8_t *const base = map_pages();
    const struct iovec parts[] = {{base, page}, {NULL, 0}, {base + 2 * page, 9}, {base + page, 1}};
    assert_int_equal(mprotect(base + page, page, PROT_NONE), 0);
    expect(parts, page + 9, true, true);
    expect(parts, page + 10, false, false);
}

TEST(only_memory_with_a_file_behind_it_is_probed_page_by_page)
{
    struct prober prober = {0};
    const struct iovec anonymous = {map_pages(), PAGES * page};
    const struct iovec shared = {mmap(NULL, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1};
    assert_true(probe_parts(&prober, &anonymous, anonymous.iov_len, PROBE_WRITE));
    assert_int_equal(prober.pipe[0] != 0, prober.maps < 0);
    assert_true(probe_parts(&prober, &shared, 1, PROBE_READ));
    assert_int_not_equal(prober.pipe[0], 0);
    prober_close(&prober);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(good_memory_passes_unchanged),
        cmocka_unit_test(one_byte_on_a_bad_page_is_found),
        cmocka_unit_test(a_bad_page_between_two_parts_does_not_count),
        cmocka_unit_test(only_memory_with_a_file_behind_it_is_probed_page_by_page),
    };
    page = (size_t)getpagesize();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
