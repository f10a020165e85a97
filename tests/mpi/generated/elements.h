/* MPI's predefined types and operations, and the test's own arithmetic on them. */
#ifndef TESTS_MPI_GENERATED_ELEMENTS_H
#define TESTS_MPI_GENERATED_ELEMENTS_H

#include "cases.h"

enum { MAX_EXTENT = 32 };

/* The standard's groups of types, by which it says what operations apply. */
enum group {
    C_INTEGER = 1 << 0,
    OTHER_INTEGER = 1 << 1, /* Fortran's, and those that all languages share */
    FLOATING = 1 << 2,
    COMPLEX = 1 << 3,
    LOGICAL = 1 << 4,
    BYTE = 1 << 5,
    PAIR = 1 << 6,
    TEXT = 1 << 7,
    RECORD = 1 << 8, /* a struct of two different types, and so not predefined */
};

enum encoding { SIGNED, UNSIGNED, REAL };

struct field {
    enum encoding encoding;
    size_t size, offset;
};

struct element {
    const char *name;
    MPI_Datatype type;
    enum group group;
    size_t extent;
    struct field fields[2]; /* the second has no size in a scalar */
};
extern const struct element elements[];
/* These come first in the table, for the families that need only a few. */
enum { BYTE_ELEMENT, INT_ELEMENT, LONG_ELEMENT, DOUBLE_ELEMENT, PAIR_ELEMENT, RECORD_ELEMENT };

/* A compare-and-swap is a REPLACE if the values are equal, and otherwise a NO_OP. */
enum op { REPLACE, NO_OP, SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR, MAXLOC, MINLOC };
struct operation {
    const char *name;
    MPI_Op handle;
    unsigned groups;
};
extern const struct operation operations[];

MPI_Datatype element_type(const struct element *element);
size_t element_size(const struct element *element);
/* Writes a value on which `op` is exact and cannot overflow. */
void draw_element(const struct element *element, enum op op, uint64_t *random, uint8_t *to);
/* Writes a whole number, to both halves of a complex one. */
void set_element(const struct element *element, int64_t value, uint8_t *to);
long double element_value(const struct element *element, const uint8_t *from);
void apply(const struct element *element, enum op op, const uint8_t *operand, uint8_t *target);
/* C leaves the padding of a long double or a pair undefined after a store. */
bool has_padding(const struct element *element);
void clear_padding(const struct element *element, uint8_t *bytes);

#endif
