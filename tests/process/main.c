/* Tests of weft in a process and on loopback: bad input, ports, joining, stray connections. See
 * --help. */
#include "cases.h"

unsigned share_ports(unsigned count)
{
    if (me != 0)
        return (unsigned)hear_number(0);
    unsigned first = reserve_ports(count);
    for (uint32_t rank = 1; rank < ranks; rank++)
        tell_number(rank, first);
    return first;
}

weft_peer add_server(weft_endpoint *endpoint, unsigned port)
{
    char address[32];
    weft_peer peer;
    (void)snprintf(address, sizeof address, "127.0.0.1:%u", port);
    CHECK_OK(weft_peer_add(endpoint, address, &peer));
    return peer;
}

void check_weft_still_works(void)
{
    weft_endpoint *from = open_endpoint("keeper=on");
    weft_endpoint *to = open_endpoint("keeper=on");
    deliver(from, add_endpoint(from, to), to);
    CHECK_OK(weft_close(from));
    CHECK_OK(weft_close(to));
}

int main(int argc, char **argv)
{
    static const struct test_case *const groups[] = {
        setting_cases,         argument_cases,  port_cases, join_cases, link_cases,
        unauthenticated_cases, embedding_cases, send_cases, NULL,
    };
    /* weft's default is every interface, and these cases have no business beyond loopback. */
    setenv("WEFT_IF_INCLUDE", "lo", 1);
    return harness_main(argc, argv, groups);
}
