/* The memory of an inbox: nameless, reserved and sealed, so that touching it can never fault. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm.h"

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

int inbox_map(int memory, struct inbox **inbox)
{
    struct stat status;
    const int seals = fcntl(memory, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || fstat(memory, &status) < 0 ||
        status.st_size != sizeof **inbox)
        return EPROTO;
    void *const mapping = mmap(NULL, sizeof **inbox, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (mapping == MAP_FAILED)
        return errno;
    madvise(mapping, sizeof **inbox, MADV_DONTFORK);
    *inbox = mapping;
    return 0;
}

void inbox_unmap(struct inbox *inbox)
{
    if (inbox)
        munmap(inbox, sizeof *inbox);
}

int inbox_create(struct shm *shm)
{
    int error;
    const int memory = memfd_create("weft-inbox", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0)
        return errno;
    do
        error = posix_fallocate(memory, 0, sizeof *shm->inbox);
    while (error == EINTR);
    if (!error)
        error = fcntl(memory, F_ADD_SEALS, SEALS) < 0 ? errno : inbox_map(memory, &shm->inbox);
    if (error) {
        close(memory);
        return error;
    }
    shm->memory = memory;
    atomic_store(&shm->inbox->asleep, shm->armed ? shm->naps : 0);
    return 0;
}
