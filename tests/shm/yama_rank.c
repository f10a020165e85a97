/* A rank that exchanges a large message with the other one, and prints the path that it took. Then
 * it prints its pid and the address of a word, and waits for the file "done".
 *
 *   yama_rank PID ADDRESS     instead tries to read that word, and prints the outcome */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
#include <weft.h>

enum { LARGE = 1 << 18, WORD = 0x59414d41, PATIENCE = 3000 };

static void must(int status)
{
    if (status >= 0)
        return;
    fprintf(stderr, "yama_rank: %s\n", weft_last_error());
    exit(EXIT_FAILURE);
}

static int read_word(pid_t pid, uintptr_t address)
{
    int word = 0;
    const struct iovec into = {&word, sizeof word}, from = {(void *)address, sizeof word};
    if (process_vm_readv(pid, &into, 1, &from, 1, 0) < 0)
        puts(errno == EPERM ? "refused" : strerror(errno));
    else
        puts(word == WORD ? "read" : "read another word");
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static uint8_t sent[LARGE], got[LARGE];
    static const int word = WORD;
    weft_endpoint *endpoint;
    weft_job job = WEFT_JOB_INIT;
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    if (argc == 3)
        return read_word((pid_t)strtol(argv[1], NULL, 10), strtoull(argv[2], NULL, 10));
    for (size_t i = 0; i < LARGE; i++)
        sent[i] = (uint8_t)(i * 7 + i / 251);
    must(weft_open(NULL, &endpoint));
    must(weft_join(endpoint, &job));
    const weft_peer other = 1 - job.rank;
    for (uint32_t sender = 0; sender < 2; sender++)
        must(sender == job.rank ? weft_send(endpoint, other, 0, 0, sent, LARGE)
                                : weft_recv(endpoint, other, 0, 0, got, LARGE, NULL));
    must(weft_peer_info(endpoint, other, &report));
    printf("%d %" PRIuPTR " %s %s\n", getpid(), (uintptr_t)&word, report.provider, report.path);
    fflush(stdout);
    for (int i = 0; i < PATIENCE && access("done", F_OK) != 0; i++)
        usleep(20000);
    must(weft_close(endpoint));
    return memcmp(got, sent, LARGE) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
