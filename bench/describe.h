/* weft_describe() into a string of the right size. */
#ifndef BENCH_DESCRIBE_H
#define BENCH_DESCRIBE_H

#include <weft.h>

/* Returns text for the caller to free, or NULL with the reason in `failure`. */
char *describe(weft_endpoint *endpoint, const char **failure);

#endif
