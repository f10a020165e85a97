/* Elements laid out in memory, each buffer beside a copy of what it should hold. */
#ifndef TESTS_MPI_GENERATED_BUFFERS_H
#define TESTS_MPI_GENERATED_BUFFERS_H

#include "elements.h"

enum layout {
    PLAIN,
    CONTIGUOUS,
    HALVES,
    /* The rest have a gap after every few elements. */
    VECTOR,
    INDEXED,
    RESIZED,
    BACKWARD,
    STRUCT,
    SUBARRAY,
    ABSOLUTE,
};
extern const char *const layouts[];

/* An amount is a number of elements, or of bytes if it ends in B, rounded up to elements. */
int count_elements(const char *amount, const struct element *element);

struct buffer {
    const struct element *element;
    enum layout layout;
    int elements;
    MPI_Aint *offsets; /* of each element from `start`, worked out without MPI */
    size_t start;      /* of the address that MPI is given, from `bytes` */
    size_t length;     /* with the gaps, and guard bytes at both ends */
    uint8_t *bytes, *expected;
    bool owns_bytes;
    /* What MPI is given. */
    void *address;
    int count;
    MPI_Datatype type;
};

/* layouts.c */
void compute_offsets(struct buffer *buffer);
/* `base` is the address of the buffer's start, which only ABSOLUTE needs. */
void make_type(struct buffer *buffer, MPI_Aint base);
void free_type(struct buffer *buffer);

/* buffers.c */
/* Without memory or a type yet. The start is a multiple of `unit`, and an odd one if `odd`. */
struct buffer plan_buffer(const struct element *element, int count, enum layout layout, int unit,
                          bool odd);
struct buffer new_buffer(const struct element *element, int count, enum layout layout, bool odd);
void free_buffer(struct buffer *buffer);
uint8_t *expected_element(const struct buffer *buffer, int index);
/* Any rank can draw what another's buffer holds, from the same seed. */
void draw_expected(struct buffer *buffer, enum op op, uint64_t seed);
void fill_buffer(struct buffer *buffer, enum op op, uint64_t seed);
void scramble_buffer(struct buffer *buffer, uint64_t seed);
void expect_applied(struct buffer *to, enum op op, const struct buffer *from, int count);
/* For when MPI leaves the elements undefined. The gaps and guards still count. */
void ignore_elements(struct buffer *buffer);
void check_buffer(const struct buffer *buffer, const char *role);

#endif
