/* Data with gaps, at the sender, the receiver or both: it all arrives, and the gaps stay empty. */
#include "check.h"

#include <stddef.h>

static MPI_Datatype strided(int blocks, int block, int gap)
{
    MPI_Datatype type;
    MPI_Type_vector(blocks, block, block + gap, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void pass_blocks(int blocks, int block, int gap_out, int gap_in)
{
    const size_t stride_out = block + gap_out, stride_in = block + gap_in;
    MPI_Datatype type_out = strided(blocks, block, gap_out);
    MPI_Datatype type_in = strided(blocks, block, gap_in);
    uint8_t *const out = filled(blocks * stride_out, -1), *const in = zeroed(blocks * stride_in);
    for (int i = 0; i < blocks; i++)
        fill(out + i * stride_out, block, i * size + rank);
    MPI_Sendrecv(out, 1, type_out, next, 0, in, 1, type_in, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < blocks; i++) {
        CHECK(intact(in + i * stride_in, block, i * size + previous));
        for (size_t at = block; at < stride_in; at++)
            CHECK(in[i * stride_in + at] == 0);
    }
    free(in);
    free(out);
    MPI_Type_free(&type_in);
    MPI_Type_free(&type_out);
}

struct particle {
    char kind;
    double mass;
    int32_t owner;
};

static void pass_structs(int count)
{
    const int ones[] = {1, 1, 1};
    const MPI_Aint offsets[] = {offsetof(struct particle, kind), offsetof(struct particle, mass),
                                offsetof(struct particle, owner)};
    const MPI_Datatype fields[] = {MPI_CHAR, MPI_DOUBLE, MPI_INT32_T};
    MPI_Datatype type;
    MPI_Type_create_struct(COUNT_OF(ones), ones, offsets, fields, &type);
    MPI_Type_commit(&type);
    struct particle *const all = zeroed(count * sizeof *all);
    for (int i = 0; i < count; i++)
        all[i] = (struct particle){(char)('a' + i % 26), i * 0.5, rank};
    MPI_Sendrecv_replace(all, count, type, next, 1, previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++)
        CHECK(all[i].kind == 'a' + i % 26 && all[i].mass == i * 0.5 && all[i].owner == previous);
    free(all);
    MPI_Type_free(&type);
}

int main(void)
{
    static const int shapes[][2] = {{1, 1}, {5, 3}, {100, 8}, {9000, 7}, {300000, 4}, {9, 200001}};
    begin(MPI_THREAD_SINGLE);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        pass_blocks(shapes[i][0], shapes[i][1], 5, 0);
        pass_blocks(shapes[i][0], shapes[i][1], 0, 3);
        pass_blocks(shapes[i][0], shapes[i][1], 1, 9);
    }
    for (int count = 1; count <= 100000; count *= 10)
        pass_structs(count);
    return end("datatypes");
}
