/* Each rank greets the next one.
 *   cc hello.c -o hello $(pkg-config --cflags --libs weft)
 *   weft run -n 2 ./hello */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

enum { CHANNEL = 0, TAG = 7 };

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "hello: %s\n", weft_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    weft_endpoint *endpoint;
    weft_job job = WEFT_JOB_INIT;
    check(weft_open(NULL, &endpoint));
    check(weft_join(endpoint, &job)); /* peers 0 to job.size-1 are now the ranks */

    char greeting[64], heard[64];
    weft_event event;
    snprintf(greeting, sizeof greeting, "hello from rank %u", job.rank);
    const weft_peer next = (job.rank + 1) % job.size;
    const weft_peer previous = (job.rank + job.size - 1) % job.size;
    check(weft_send(endpoint, next, CHANNEL, TAG, greeting, strlen(greeting)));
    check(weft_recv(endpoint, previous, CHANNEL, TAG, heard, sizeof heard, &event));
    printf("rank %u of %u heard \"%.*s\"\n", job.rank, job.size, (int)event.length, heard);

    check(weft_close(endpoint));
    return 0;
}
