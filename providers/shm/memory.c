/* The memory of a segment: nameless, preallocated and sealed, so that touching it cannot fault. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm.h"

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

int segment_map(int memory, struct segment **segment)
{
    struct stat status;
    const int seals = fcntl(memory, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || fstat(memory, &status) < 0 ||
        status.st_size != sizeof **segment)
        return EPROTO;
    void *const mapping =
        mmap(NULL, sizeof **segment, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (mapping == MAP_FAILED)
        return errno;
    madvise(mapping, sizeof **segment, MADV_DONTFORK);
    *segment = mapping;
    return 0;
}

void segment_unmap(struct segment *segment)
{
    if (segment)
        munmap(segment, sizeof *segment);
}

int segment_create(struct shm *shm)
{
    int error;
    const int memory =
        NEW_DESCRIPTOR(memfd_create("weft-segment", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (memory < 0)
        return errno;
    do
        error = posix_fallocate(memory, 0, sizeof *shm->segment);
    while (error == EINTR);
    if (!error)
        error = fcntl(memory, F_ADD_SEALS, SEALS) < 0 ? errno : segment_map(memory, &shm->segment);
    if (error) {
        close(memory);
        return error;
    }
    shm->memory = memory;
    atomic_store(&shm->segment->asleep, shm->armed ? shm->generation : 0);
    return 0;
}
