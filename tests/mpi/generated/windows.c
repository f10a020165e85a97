/* Makes and frees windows. */
#include "windows.h"

#include <stdlib.h>
#include <string.h>

const char *const window_kinds[] = {"create", "allocate", "shared", "dynamic", NULL};

static bool make_window(struct window *window, MPI_Aint length, int unit, uint8_t **bytes)
{
    MPI_Win *const handle = &window->handle;
    if (window->kind == ALLOCATE)
        return CALL(MPI_Win_allocate(length, unit, MPI_INFO_NULL, window->comm, bytes, handle));
    if (window->kind == SHARED)
        return CALL(
            MPI_Win_allocate_shared(length, unit, MPI_INFO_NULL, window->comm, bytes, handle));
    if (window->memory) {
        *bytes = window->memory->bytes = allocate((size_t)length);
        window->memory->owns_bytes = true;
    }
    if (window->kind == CREATE)
        return CALL(MPI_Win_create(*bytes, length, unit, MPI_INFO_NULL, window->comm, handle));
    return CALL(MPI_Win_create_dynamic(MPI_INFO_NULL, window->comm, handle));
}

bool open_window(struct window *window, enum window_kind kind, MPI_Comm comm, struct buffer *memory,
                 int unit)
{
    const MPI_Aint length = memory ? (MPI_Aint)memory->length : 0;
    MPI_Aint start = 0;
    uint8_t *bytes = NULL;
    *window = (struct window){.comm = comm, .kind = kind, .memory = memory};
    /* Freeing is collective, so a window that only some ranks have is abandoned. */
    if (!true_everywhere(make_window(window, length, unit, &bytes)))
        return false;
    CALL(MPI_Win_set_errhandler(window->handle, MPI_ERRORS_RETURN));
    if (memory && bytes) {
        memory->bytes = memcpy(bytes, memory->expected, memory->length);
        start = (MPI_Aint)memory->start / unit;
        if (kind == DYNAMIC) {
            CALL(MPI_Win_attach(window->handle, bytes, length));
            MPI_Get_address(bytes + memory->start, &start);
        }
    }
    /* This also keeps every origin back until its target's memory is ready. */
    CALL(MPI_Allgather(&start, 1, MPI_AINT, window->starts, 1, MPI_AINT, comm));
    return true;
}

void close_window(struct window *window)
{
    if (window->kind == DYNAMIC && window->memory)
        CALL(MPI_Win_detach(window->handle, window->memory->bytes));
    CALL(MPI_Win_free(&window->handle));
}

int rank_in(MPI_Comm comm, int rank_in_world)
{
    MPI_Group world, group;
    int rank;
    if (rank_in_world == NOBODY)
        return NOBODY;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Comm_group(comm, &group);
    MPI_Group_translate_ranks(world, 1, &rank_in_world, group, &rank);
    MPI_Group_free(&world);
    MPI_Group_free(&group);
    return rank;
}

void check_window(const struct window *window)
{
    const int self = rank_in(window->comm, world_rank);
    barrier();
    if (!window->memory)
        return;
    CALL(MPI_Win_lock(MPI_LOCK_SHARED, self, 0, window->handle));
    check_buffer(window->memory, "the window's");
    CALL(MPI_Win_unlock(self, window->handle));
}
