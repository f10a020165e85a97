/* The tables of types and operations, and arithmetic that does not rely on the MPI under test. */
#include "elements.h"

#include <float.h>
#include <string.h>
#include <wchar.h>

#define PAIR_OF(first, second)                                                                     \
    struct {                                                                                       \
        first a;                                                                                   \
        second b;                                                                                  \
    }
#define SECOND_AT(first, second)                                                                   \
    (sizeof(first) > _Alignof(second) ? sizeof(first) : _Alignof(second))
#define ENCODING(c) ((c)0.5 > 0 ? REAL : (c)-1 > 0 ? UNSIGNED : SIGNED)
// clang-format off
#define ONE(name, type, group, c) {name, type, group, sizeof(c), {{ENCODING(c), sizeof(c), 0}}}
#define TWO(name, type, group, c, d) {name, type, group, sizeof(PAIR_OF(c, d)), \
    {{ENCODING(c), sizeof(c), 0}, {ENCODING(d), sizeof(d), SECOND_AT(c, d)}}}
// clang-format on

const struct element elements[] = {
    ONE("byte", MPI_BYTE, BYTE, uint8_t),
    ONE("int", MPI_INT, C_INTEGER, int),
    ONE("long", MPI_LONG, C_INTEGER, long),
    ONE("double", MPI_DOUBLE, FLOATING, double),
    TWO("double_int", MPI_DOUBLE_INT, PAIR, double, int),
    TWO("record", MPI_DATATYPE_NULL, RECORD, int8_t, double),
    ONE("signed_char", MPI_SIGNED_CHAR, C_INTEGER, signed char),
    ONE("unsigned_char", MPI_UNSIGNED_CHAR, C_INTEGER, unsigned char),
    ONE("short", MPI_SHORT, C_INTEGER, short),
    ONE("unsigned_short", MPI_UNSIGNED_SHORT, C_INTEGER, unsigned short),
    ONE("unsigned", MPI_UNSIGNED, C_INTEGER, unsigned),
    ONE("unsigned_long", MPI_UNSIGNED_LONG, C_INTEGER, unsigned long),
    ONE("long_long", MPI_LONG_LONG, C_INTEGER, long long),
    ONE("unsigned_long_long", MPI_UNSIGNED_LONG_LONG, C_INTEGER, unsigned long long),
    ONE("int8", MPI_INT8_T, C_INTEGER, int8_t),
    ONE("int16", MPI_INT16_T, C_INTEGER, int16_t),
    ONE("int32", MPI_INT32_T, C_INTEGER, int32_t),
    ONE("int64", MPI_INT64_T, C_INTEGER, int64_t),
    ONE("uint8", MPI_UINT8_T, C_INTEGER, uint8_t),
    ONE("uint16", MPI_UINT16_T, C_INTEGER, uint16_t),
    ONE("uint32", MPI_UINT32_T, C_INTEGER, uint32_t),
    ONE("uint64", MPI_UINT64_T, C_INTEGER, uint64_t),
    ONE("aint", MPI_AINT, OTHER_INTEGER, MPI_Aint),
    ONE("offset", MPI_OFFSET, OTHER_INTEGER, MPI_Offset),
    ONE("count", MPI_COUNT, OTHER_INTEGER, MPI_Count),
    ONE("float", MPI_FLOAT, FLOATING, float),
    ONE("long_double", MPI_LONG_DOUBLE, FLOATING, long double),
    TWO("float_complex", MPI_C_FLOAT_COMPLEX, COMPLEX, float, float),
    TWO("double_complex", MPI_C_DOUBLE_COMPLEX, COMPLEX, double, double),
    TWO("long_double_complex", MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, long double, long double),
    ONE("bool", MPI_C_BOOL, LOGICAL, uint8_t),
    ONE("char", MPI_CHAR, TEXT, char),
    ONE("wchar", MPI_WCHAR, TEXT, wchar_t),
    TWO("float_int", MPI_FLOAT_INT, PAIR, float, int),
    TWO("long_int", MPI_LONG_INT, PAIR, long, int),
    TWO("2int", MPI_2INT, PAIR, int, int),
    TWO("short_int", MPI_SHORT_INT, PAIR, short, int),
    TWO("long_double_int", MPI_LONG_DOUBLE_INT, PAIR, long double, int),
    ONE("fortran_integer", MPI_INTEGER, OTHER_INTEGER, MPI_Fint),
    ONE("fortran_real", MPI_REAL, FLOATING, float),
    ONE("fortran_double", MPI_DOUBLE_PRECISION, FLOATING, double),
    TWO("fortran_complex", MPI_COMPLEX, COMPLEX, float, float),
    TWO("fortran_2real", MPI_2REAL, PAIR, float, float),
    {NULL},
};

enum { INTEGER = C_INTEGER | OTHER_INTEGER, PREDEFINED = RECORD - 1 };

const struct operation operations[] = {
    [REPLACE] = {"replace", MPI_REPLACE, PREDEFINED},
    [NO_OP] = {"no_op", MPI_NO_OP, PREDEFINED},
    [SUM] = {"sum", MPI_SUM, INTEGER | FLOATING | COMPLEX},
    [PROD] = {"prod", MPI_PROD, INTEGER | FLOATING | COMPLEX},
    [MAX] = {"max", MPI_MAX, INTEGER | FLOATING},
    [MIN] = {"min", MPI_MIN, INTEGER | FLOATING},
    [LAND] = {"land", MPI_LAND, C_INTEGER | LOGICAL},
    [LOR] = {"lor", MPI_LOR, C_INTEGER | LOGICAL},
    [LXOR] = {"lxor", MPI_LXOR, C_INTEGER | LOGICAL},
    [BAND] = {"band", MPI_BAND, INTEGER | BYTE},
    [BOR] = {"bor", MPI_BOR, INTEGER | BYTE},
    [BXOR] = {"bxor", MPI_BXOR, INTEGER | BYTE},
    [MAXLOC] = {"maxloc", MPI_MAXLOC, PAIR},
    [MINLOC] = {"minloc", MPI_MINLOC, PAIR},
    {NULL},
};

MPI_Datatype element_type(const struct element *element)
{
    static MPI_Datatype record = MPI_DATATYPE_NULL;
    if (element->group != RECORD)
        return element->type;
    if (record == MPI_DATATYPE_NULL) {
        MPI_Type_create_struct(2, (int[]){1, 1},
                               (MPI_Aint[]){0, (MPI_Aint)element->fields[1].offset},
                               (MPI_Datatype[]){MPI_INT8_T, MPI_DOUBLE}, &record);
        MPI_Type_commit(&record);
    }
    return record;
}

size_t element_size(const struct element *element)
{
    return element->fields[0].size + element->fields[1].size;
}

union scalar {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f;
    double d;
    long double ld;
};

/* x87's long double fills ten of its bytes. */
static size_t bytes_used(const struct field *field)
{
    return LDBL_MANT_DIG == 64 && field->size > sizeof(double) ? 10 : field->size;
}

/* A signed field is extended to 64 bits. */
static uint64_t load_bits(const struct field *field, const uint8_t *from)
{
    union scalar scalar = {.u64 = 0};
    memcpy(&scalar, from + field->offset, field->size);
    const uint64_t bits = field->size == 1   ? scalar.u8
                          : field->size == 2 ? scalar.u16
                          : field->size == 4 ? scalar.u32
                                             : scalar.u64;
    const uint64_t sign = field->encoding == SIGNED ? UINT64_C(1) << (8 * field->size - 1) : 0;
    return (bits ^ sign) - sign;
}

static void store_bits(const struct field *field, uint64_t bits, uint8_t *to)
{
    const union scalar scalar = field->size == 1   ? (union scalar){.u8 = (uint8_t)bits}
                                : field->size == 2 ? (union scalar){.u16 = (uint16_t)bits}
                                : field->size == 4 ? (union scalar){.u32 = (uint32_t)bits}
                                                   : (union scalar){.u64 = bits};
    memcpy(to + field->offset, &scalar, field->size);
}

/* A long double holds every 64-bit integer exactly. */
static long double load(const struct field *field, const uint8_t *from)
{
    if (field->encoding == SIGNED)
        return (long double)(int64_t)load_bits(field, from);
    if (field->encoding == UNSIGNED)
        return (long double)load_bits(field, from);
    union scalar scalar = {.ld = 0};
    memcpy(&scalar, from + field->offset, field->size);
    return field->size == sizeof(float)    ? scalar.f
           : field->size == sizeof(double) ? scalar.d
                                           : scalar.ld;
}

static void store(const struct field *field, long double value, uint8_t *to)
{
    union scalar scalar = {.ld = value};
    if (field->encoding != REAL) {
        store_bits(field, value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value, to);
        return;
    }
    if (field->size == sizeof(float))
        scalar.f = (float)value;
    else if (field->size == sizeof(double))
        scalar.d = (double)value;
    memcpy(to + field->offset, &scalar, bytes_used(field));
}

static uint64_t draw_integer(const struct field *field, enum op op, uint64_t bits)
{
    const size_t width = op == SUM ? 8 * field->size - 1 : op == PROD ? 4 * field->size : 64;
    if (op == LAND || op == LOR || op == LXOR)
        return bits % 3 == 0 ? 0 : UINT64_C(1) << (bits >> 8) % (8 * field->size);
    if (width == 64)
        return bits;
    return (bits >> (64 - width)) - (field->encoding == SIGNED ? UINT64_C(1) << (width - 1) : 0);
}

void draw_element(const struct element *element, enum op op, uint64_t *random, uint8_t *to)
{
    for (int i = 0; i < 2 && element->fields[i].size; i++) {
        const struct field *const field = &element->fields[i];
        const uint64_t bits = next_random(random);
        if (element->group == LOGICAL)
            store_bits(field, bits & 1, to);
        else if (element->group == PAIR) /* few values, so that there are ties */
            store(field, (int)(bits % (i == 0 ? 5 : 1000)) - 2, to);
        else if (field->encoding == REAL)
            store(field, (int)(bits % 1024) - 511.5L, to);
        else
            store_bits(field, draw_integer(field, op, bits), to);
    }
}

void set_element(const struct element *element, int64_t value, uint8_t *to)
{
    for (int i = 0; i < 2 && element->fields[i].size; i++)
        store(&element->fields[i], (long double)value, to);
}

long double element_value(const struct element *element, const uint8_t *from)
{
    return load(&element->fields[0], from);
}

static void copy_fields(const struct element *element, const uint8_t *from, uint8_t *to)
{
    for (int i = 0; i < 2; i++) {
        const struct field *const field = &element->fields[i];
        memcpy(to + field->offset, from + field->offset, bytes_used(field));
    }
}

static uint64_t combine_bits(enum op op, uint64_t a, uint64_t b)
{
    switch (op) {
    case LAND:
        return a && b;
    case LOR:
        return a || b;
    case LXOR:
        return !a != !b;
    case BAND:
        return a & b;
    case BOR:
        return a | b;
    default:
        return a ^ b;
    }
}

static void apply_arithmetic(const struct element *element, enum op op, const uint8_t *operand,
                             uint8_t *target)
{
    const struct field *const first = &element->fields[0], *const second = &element->fields[1];
    const long double a = load(first, operand), b = second->size ? load(second, operand) : 0;
    const long double c = load(first, target), d = second->size ? load(second, target) : 0;
    if (op == SUM || op == PROD) {
        store(first, op == SUM ? a + c : a * c - b * d, target);
        if (second->size)
            store(second, op == SUM ? b + d : a * d + b * c, target);
    } else if (a == c ? b < d : (a > c) == (op == MAX || op == MAXLOC)) {
        copy_fields(element, operand, target);
    }
}

void apply(const struct element *element, enum op op, const uint8_t *operand, uint8_t *target)
{
    const struct field *const field = &element->fields[0];
    if (op == REPLACE)
        copy_fields(element, operand, target);
    else if (op >= LAND && op <= BXOR)
        store_bits(field, combine_bits(op, load_bits(field, operand), load_bits(field, target)),
                   target);
    else if (op != NO_OP)
        apply_arithmetic(element, op, operand, target);
}

bool has_padding(const struct element *element)
{
    return element->group != RECORD &&
           bytes_used(&element->fields[0]) + bytes_used(&element->fields[1]) < element->extent;
}

void clear_padding(const struct element *element, uint8_t *bytes)
{
    uint8_t cleared[MAX_EXTENT] = {0};
    copy_fields(element, bytes, cleared);
    memcpy(bytes, cleared, element->extent);
}
