/* opener SETTINGS: opens an endpoint, joins, and prints what it has become, or else the error. */
#include <stdbool.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <weft.h>

int main(int argc, char **argv)
{
    static char text[1 << 16];
    weft_endpoint *endpoint = NULL;
    weft_job job = WEFT_JOB_INIT;
    const bool works = argc == 2 && weft_open(argv[1], &endpoint) == WEFT_OK &&
                       weft_join(endpoint, &job) == WEFT_OK &&
                       weft_describe(endpoint, text, sizeof text) > 0;
    printf("secure %lu\n%s\n", getauxval(AT_SECURE), works ? text : weft_last_error());
    weft_close(endpoint);
    return !works;
}
