/* Passes short messages between two endpoints of one process, for instructions.sh to count.
 *
 *   messages active|tagged|none COUNT */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

enum { WARM_UP = 200 };

static weft_endpoint *from, *to;
static weft_peer peer;
static uint64_t sent, got;

static void must(bool holds)
{
    if (holds)
        return;
    (void)fprintf(stderr, "message %lu failed: %s\n", (unsigned long)sent, weft_last_error());
    exit(1);
}

static void on_message(weft_endpoint *endpoint, const weft_event *message, const void *data)
{
    (void)endpoint, (void)message;
    memcpy(&got, data, sizeof got);
}

/* A sender that lacks credit polls for it. */
static void pass_active(void)
{
    static const weft_options try = {sizeof try, WEFT_TRY};
    static const struct iovec part = {&sent, sizeof sent};
    for (int tries = 0; weft_send_active(from, peer, 0, 0, &part, 1, &try, NULL) != 1; tries++)
        must(tries < 100 && weft_poll(from, &(weft_event){0}, 1, 1) >= 0);
    weft_poll(to, NULL, 0, 0);
}

static void pass_tagged(void)
{
    weft_event event;
    weft_irecv(to, WEFT_ANY_PEER, 0, 0, &got, sizeof got, NULL, NULL);
    weft_send(from, peer, 0, 0, &sent, sizeof sent);
    must(weft_poll(to, &event, 1, 0) == 1);
}

static void pass_none(void)
{
    must(weft_poll(to, &(weft_event){0}, 1, 0) == 0);
    got = sent;
}

__attribute__((noinline, used)) void counted(void (*pass)(void), long count);
void counted(void (*pass)(void), long count)
{
    for (long i = 0; i < count; i++) {
        sent++;
        pass();
        must(got == sent);
    }
}

int main(int argc, char **argv)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    must(argc == 3 && weft_open(NULL, &from) == WEFT_OK && weft_open(NULL, &to) == WEFT_OK);
    must(weft_address(to, address) == WEFT_OK && weft_peer_add(from, address, &peer) == WEFT_OK);
    must(weft_set_handler(to, 0, on_message, NULL) == WEFT_OK);
    for (int i = 0; i < WARM_UP; i++) {
        must(weft_send(from, peer, 0, 0, &sent, sizeof sent) == WEFT_OK);
        must(weft_recv(to, WEFT_ANY_PEER, 0, 0, &got, sizeof got, NULL) == WEFT_OK);
        must(weft_poll(from, NULL, 0, 0) == 0);
    }
    must(weft_poll(to, &(weft_event){0}, 1, 0) == 1); /* that the peer has joined */
    counted(strcmp(argv[1], "active") == 0   ? pass_active
            : strcmp(argv[1], "tagged") == 0 ? pass_tagged
                                             : pass_none,
            strtol(argv[2], NULL, 10));
    must(weft_peer_info(from, peer, &report) == WEFT_OK && strcmp(report.provider, "shm") == 0);
    must(weft_close(from) == WEFT_OK && weft_close(to) == WEFT_OK);
    return 0;
}
