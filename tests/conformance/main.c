/* The conformance suite: what weft.h promises, across processes, over any provider. See --help. */
#include "cases.h"

int main(int argc, char **argv)
{
    static const struct test_case *const groups[] = {
        message_cases,    matching_cases, active_cases, channel_cases, memory_cases,
        protection_cases, progress_cases, thread_cases, peer_cases,    death_cases,
        delivery_cases,   order_cases,    buffer_cases, exit_cases,    huge_cases,
        fault_cases,      NULL,
    };
    return harness_main(argc, argv, groups);
}
