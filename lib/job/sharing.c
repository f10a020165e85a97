/* Sharing a rank table among the ranks of a host. Its first rank keeps a sealed memfd open, and the
 * others open that through /proc, which the kernel allows only to the same user. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "job/job.h"

enum { SEALS = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE };

static int write_sealed(const struct rank_table *table)
{
    struct rlimit limit;
    /* A write past the limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < table->length)
        return -1;
    const int file = NEW_DESCRIPTOR(memfd_create("weft-ranks", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    size_t written = 0;
    for (ssize_t count = 1; file >= 0 && count > 0 && written < table->length;) {
        count = write(file, table->bytes + written, table->length - written);
        written += (size_t)MAX(count, 0);
    }
    if (file < 0 || (written == table->length && fcntl(file, F_ADD_SEALS, SEALS) == 0))
        return file;
    close(file);
    return -1;
}

void rank_table_share(const struct rank_table *table, uint32_t rank, struct table_share *share)
{
    const struct rank_entry own = rank_table_entry(table, rank);
    struct writer out = {share->location, sizeof share->location, 0, false};
    share->file = own.local_rank == 0 && own.local_size > 1 ? write_sealed(table) : -1;
    if (share->file < 0)
        return;
    write_number(&out, (uint32_t)getpid(), 4);
    write_number(&out, (uint32_t)share->file, 4);
    write_number(&out, table->length, 8);
    write_bytes(&out, table->bytes, TABLE_ID_SIZE);
    share->length = out.length;
}

void table_share_close(const struct table_share *share)
{
    if (share->length > 0)
        close(share->file);
}

static bool is_file_of(const struct stat *facts, uint64_t length)
{
    return S_ISREG(facts->st_mode) && facts->st_nlink == 0 && (uint64_t)facts->st_size == length;
}

/* In another PID namespace the path may name any file, so it is looked at before it is opened. */
bool rank_table_map(struct rank_table *table, struct reader location)
{
    const uint32_t pid = (uint32_t)read_number(&location, 4);
    const uint32_t number = (uint32_t)read_number(&location, 4);
    const uint64_t length = read_number(&location, 8);
    struct phrase path;
    struct text text = text_in(path.text, sizeof path.text);
    struct stat facts;
    text_add(&text, "/proc/%u/fd/%u", pid, number);
    if (location.left != TABLE_ID_SIZE || length < TABLE_ID_SIZE || stat(path.text, &facts) != 0 ||
        !is_file_of(&facts, length))
        return false;
    const int file = open(path.text, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (file < 0)
        return false;
    const int seals = fcntl(file, F_GET_SEALS);
    void *const bytes = seals >= 0 && (seals & SEALS) == SEALS && fstat(file, &facts) == 0 &&
                                is_file_of(&facts, length)
                            ? mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0)
                            : MAP_FAILED;
    close(file);
    if (bytes == MAP_FAILED)
        return false;
    *table = (struct rank_table){bytes, length, true};
    if (memcmp(bytes, location.at, TABLE_ID_SIZE) != 0)
        rank_table_release(table);
    return table->mapped;
}
