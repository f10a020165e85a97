/* Corrections to the Open MPI in this process. They need neither its headers nor libfabric's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Each is called while MPI starts, and may be called again. It returns false, and changes nothing,
 * if Open MPI is not laid out as expected. */
bool correct_signs(void);
bool correct_osc_rdma(void);
bool correct_osc_sm(void);
bool correct_idups(void);
bool correct_partitions(void);

/* ---- symbols.c ---- */

/* opal_class_t. */
struct class
{
    const char *name;
    const struct class *parent;
    void (*construct)(void *object), (*destruct)(void *object);
    int initialized, depth;
    const void *constructors, *destructors;
    size_t instance_size;
};

struct import {
    const char *name;
    void *pointer; /* receives the symbol's address */
};

void *find_symbol(const char *name);
/* The list ends with a null name. Returns whether all were found. */
bool find_symbols(const struct import *imports);
size_t symbol_size(const void *symbol);
bool is_instance(const void *object, const struct class *class);
/* Whether Open MPI's functions have the signatures of 4.1 and 5.0, which no layout shows. */
bool is_known_series(void);

/* The non-blocking and persistent calls of the PML, Open MPI's layer for messages. */
typedef int send_function(const void *address, size_t count, void *type, int peer, int tag,
                          int mode, void *communicator, void **request);
typedef int receive_function(void *address, size_t count, void *type, int peer, int tag,
                             void *communicator, void **request);
/* Returns where Open MPI keeps the selected PML's counterpart to this function of ob1, or NULL. */
void *find_pml_slot(const char *ob1_function);

/* ---- windows.c and pairs.c ---- */

struct buffer {
    void *address;
    int count;
    void *type;
};

struct target {
    int rank;
    ptrdiff_t displacement;
    int count;
    void *type;
};

/* Any call of the accumulate family. */
struct accumulate {
    const struct osc *osc; /* the component that serves the window */
    struct buffer origin;
    struct buffer result; /* with a null type if the call fetches nothing */
    struct target target;
    void *op, *window;
    void **request; /* or NULL */
};

/* Hands the call to the component's own function. Returns an MPI or Open MPI error code. */
int forward_accumulate(struct accumulate call);

bool import_pairs(void);
/* Whether the target is made of padded pairs, in a form that the component may get wrong. */
bool mishandles_pairs(const struct accumulate *call, bool is_osc_sm);
/* Like forward_accumulate(), for such a call. */
int accumulate_pairs(const struct accumulate *call);
