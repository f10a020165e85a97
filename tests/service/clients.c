/* The clients of crowd.c. */
#include "crowd.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { SERVER_PEER = 0 };

static char server_address[WEFT_ADDRESS_MAX];

static weft_endpoint *open_client(void)
{
    weft_endpoint *const client = open_endpoint("keeper=off listen=off spin=0 log=off");
    weft_peer server;
    CHECK_OK(weft_peer_add(client, server_address, &server));
    CHECK_EQ(server, SERVER_PEER);
    return client;
}

static void hear_address(void)
{
    (void)snprintf(server_address, sizeof server_address, "%s", hear(SERVER));
}

/* Checks every byte of the answer, and returns its tag. */
static uint64_t echo(weft_endpoint *client, uint64_t tag, size_t length)
{
    static uint8_t bytes[ECHO_MAX];
    weft_event answer;
    pattern_fill(bytes, length, seed_of(tag, length));
    CHECK_OK(weft_send_active(client, SERVER_PEER, CHANNEL_ECHO, tag,
                              &(struct iovec){bytes, length}, 1, OPTIONS(.flags = WEFT_QUIET),
                              NULL));
    CHECK_OK(weft_recv(client, SERVER_PEER, CHANNEL_ECHO, WEFT_ANY_TAG, bytes, length, &answer));
    CHECK_EQ(answer.tag & ~TAG_PAUSE, tag);
    CHECK_EQ(answer.length, length);
    pattern_check(bytes, length, answer_seed(tag, length));
    return answer.tag;
}

void be_steady_client(void)
{
    hear_address();
    weft_endpoint *const client = open_client();
    uint64_t tag = 0;
    while (strcmp(hear(SERVER), "go") == 0)
        for (; !(echo(client, tag, tag % 16 ? 100 : ECHO_MAX) & TAG_PAUSE); tag++)
            sleep_ms(1); /* only to save the processor */
    const weft_peer_report report = report_of(client, SERVER_PEER);
    CHECK_TEXT(report.provider, expected_provider());
    CHECK_EQ(report.epoch, 1);
    CHECK_OK(weft_close(client));
}

/* With keeper=off it answers nothing after this, so what the server starts stays unfinished. */
static void meet_fate(weft_endpoint *client, enum fate fate)
{
    static uint8_t region[REGION_SIZE], bulk[BULK_SIZE];
    weft_options options = *OPTIONS(.flags = WEFT_QUIET | WEFT_IMMEDIATE);
    weft_event event;
    CHECK_OK(
        weft_register(client, region, sizeof region, WEFT_ACCESS_ALL, NULL, &options.immediate));
    if (fate == FATE_SENDING)
        CHECK_OK(weft_send_active(client, SERVER_PEER, CHANNEL_BULK, 0,
                                  &(struct iovec){bulk, sizeof bulk}, 1, NULL, NULL));
    CHECK_OK(weft_send_active(client, SERVER_PEER, CHANNEL_READY, fate, NULL, 0, &options, NULL));
    CHECK_LE(0, weft_poll(client, &event, 1, 0));
}

static _Noreturn void be_wave(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (unsigned i = 0; i < WAVE; i++) {
        weft_endpoint *const client = open_client();
        echo(client, i, 100);
        meet_fate(client, i % FATES);
    }
    /* One more gets no further than its handshake. */
    weft_endpoint *const late = open_client();
    weft_event event;
    CHECK_OK(weft_isend(late, SERVER_PEER, CHANNEL_ECHO, 0, NULL, 0, NULL, NULL));
    UNTIL(counter(late, "connects") > 0, weft_poll(late, &event, 1, 0));
    (void)raise(SIGSTOP);
    FAIL("a frozen wave was continued");
}

void be_crowd(void)
{
    hear_address();
    while (strcmp(hear(SERVER), "come") == 0) {
        int status;
        const pid_t wave = fork();
        CHECK(wave >= 0);
        if (wave == 0)
            be_wave();
        CHECK(waitpid(wave, &status, WUNTRACED) == wave && WIFSTOPPED(status));
        tell(SERVER, "frozen");
        CHECK_TEXT(hear(SERVER), "kill");
        CHECK(kill(wave, SIGKILL) == 0 && waitpid(wave, &status, 0) == wave && WIFSIGNALED(status));
    }
}
