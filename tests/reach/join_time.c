/* Joins, and prints when it began and ended on the clock that a machine's processes share. */
#include <stdio.h>

#include "../network/rank.h"

int main(void)
{
    weft_endpoint *endpoint;
    weft_job job = WEFT_JOB_INIT;
    must(weft_open(NULL, &endpoint));
    const long start = now_ms();
    must(weft_join(endpoint, &job));
    printf("%ld %ld\n", start, now_ms());
    return must(weft_close(endpoint));
}
