/* A rank that prints its address, and passes a known text round the job. */
#include <stdio.h>
#include <string.h>
#include <weft.h>

int main(void)
{
    static const char text[] = "the payload of the talker";
    char address[WEFT_ADDRESS_MAX], heard[sizeof text];
    weft_endpoint *endpoint;
    weft_job job = WEFT_JOB_INIT;
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    if (weft_open(NULL, &endpoint) || weft_join(endpoint, &job) ||
        weft_address(endpoint, address) ||
        weft_send(endpoint, (job.rank + 1) % job.size, 0, 0, text, sizeof text) ||
        weft_recv(endpoint, WEFT_ANY_PEER, 0, 0, heard, sizeof heard, NULL) ||
        weft_peer_info(endpoint, (job.rank + 1) % job.size, &report) || weft_close(endpoint)) {
        fprintf(stderr, "%s\n", weft_last_error());
        return 1;
    }
    printf("%s by %s with %s\n", address, report.provider, report.cipher);
    return memcmp(heard, text, sizeof text) != 0;
}
