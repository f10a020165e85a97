/* Making one of weft's calls into the C library fail. */
#ifndef IN_TURN_H
#define IN_TURN_H

#include <stdatomic.h>

struct sabotage {
    const char *_Atomic call;
    int error;
    atomic_long countdown; /* the call that takes it to 0 fails */
    long more;             /* and so many after it */
};

extern struct sabotage sabotage;

#endif
