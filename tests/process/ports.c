/* Port ranges: sharing one between jobs, restarting in it, and running out. */
#include "cases.h"

enum { RANGE = 6, JOB = 3 };

static size_t count_time_wait(unsigned first)
{
    enum { TIME_WAIT = 6 };
    char line[256];
    size_t count = 0;
    FILE *table = fopen("/proc/net/tcp", "re");
    CHECK(table);
    /* "0: ADDRESS:PORT ADDRESS:PORT STATE ...", in hexadecimal */
    while (fgets(line, sizeof line, table)) {
        char *at = strchr(line, ':');
        if (!at)
            continue;
        unsigned long port = strtoul(strchr(at + 1, ':') + 1, &at, 16);
        (void)strtoul(strchr(at, ':') + 1, &at, 16);
        count += port - first < RANGE && strtoul(at, NULL, 16) == TIME_WAIT;
    }
    (void)fclose(table);
    return count;
}

/* Two jobs of three, each a ring. Rank 0 of each closes first, as do its accepted links. */
static void run_both_jobs(unsigned first)
{
    char address[WEFT_ADDRESS_MAX];
    char range[32];
    weft_peer next;
    uint32_t leader = me - me % JOB;
    (void)snprintf(range, sizeof range, "%u-%u", first, first + RANGE - 1);
    meet();
    ep = open_endpoint("if_include=127.0.0.1/32 ports=%s", range);
    CHECK(port_of(ep) >= first && port_of(ep) < first + RANGE);
    meet();

    if (me == 0) {
        char settings[64];
        weft_endpoint *seventh;
        (void)snprintf(settings, sizeof settings, "ports=%s", range);
        CHECK_ERROR(weft_open(settings, &seventh), WEFT_ERR_PORTS, range);
    }

    CHECK_OK(weft_address(ep, address));
    tell(leader + (me + 1) % JOB, address);
    CHECK_OK(weft_peer_add(ep, hear(leader + (me + 2) % JOB), &next));
    meet();
    send_checked(next, 0, leader, 100);
    finish_recv(start_recv(WEFT_ANY_PEER, 0, WEFT_ANY_TAG, 100, NULL), next + 1, leader, 100);
    CHECK_TEXT(report_of(ep, next).provider, "tcp");
    meet();

    if (me != leader)
        hear(me - 1);
    weft_endpoint *closing = ep;
    ep = NULL;
    CHECK_OK(weft_close(closing));
    if (me + 1 < leader + JOB)
        tell(me + 1, "closed");
    meet();
}

static void two_jobs_fill_six_ports_and_restart_over_time_wait(void)
{
    unsigned first = share_ports(RANGE);
    run_both_jobs(first);
    CHECK(count_time_wait(first) > 0);
    run_both_jobs(first);
}

static void an_endpoint_that_only_connects_needs_no_port(void)
{
    unsigned port = share_ports(1);
    weft_endpoint *server = open_endpoint("ports=%u", port);
    weft_endpoint *client = open_endpoint("ports=%u listen=off", port);
    CHECK_EQ(port_of(server), port);
    CHECK(!strstr(describe(client), "\nlisten "));
    weft_peer peer = add_endpoint(client, server);
    deliver(server, deliver(client, peer, server), client);
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

static void a_restart_on_the_same_port_is_a_new_peer(void)
{
    char stale[WEFT_ADDRESS_MAX];
    unsigned port = share_ports(1);
    weft_endpoint *client = open_endpoint("log=off");
    weft_endpoint *server = open_endpoint("ports=%u", port);
    weft_peer before = add_endpoint(client, server);
    deliver(client, before, server);
    CHECK_OK(weft_address(server, stale));
    CHECK_OK(weft_close(server));
    server = open_endpoint("ports=%u log=off", port);

    /* Somebody with the old address reaches the new process, which stays untouched. */
    weft_peer peer;
    weft_event event;
    weft_endpoint *late = open_endpoint("connect_timeout=200ms log=off");
    CHECK_OK(weft_peer_add(late, stale, &peer));
    CHECK(is_peer_error(weft_send(late, peer, 0, 1, "x", 1)));
    UNTIL(counter(server, "strays") > 0, sleep_ms(1));
    CHECK_EQ(counter(server, "peers"), 0);
    CHECK_EQ(weft_poll(server, &event, 1, 0), 0);
    CHECK_EQ(weft_probe(server, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, NULL, 0, &event), 0);
    CHECK_OK(weft_close(late));

    weft_peer after = add_endpoint(client, server);
    CHECK(after != before);
    deliver(client, after, server);
    UNTIL(report_of(client, before).state == WEFT_PEER_LEFT, sleep_ms(1));
    CHECK_OK(weft_close(client));
    CHECK_OK(weft_close(server));
}

const struct test_case port_cases[] = {
    CASE(two_jobs_fill_six_ports_and_restart_over_time_wait, 2 * JOB, CASE_BARE),
    CASE(an_endpoint_that_only_connects_needs_no_port, 1, CASE_BARE),
    CASE(a_restart_on_the_same_port_is_a_new_peer, 1, CASE_BARE),
    {0},
};
