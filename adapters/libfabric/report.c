/* What the provider says on stderr, since MPI libraries show only an error's code. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "adapter.h"

uint32_t own_rank(void)
{
    const char *const text =
        secure_getenv("PMI_RANK") ? secure_getenv("PMI_RANK") : secure_getenv("PMIX_RANK");
    char *end = NULL;
    const unsigned long rank = text ? strtoul(text, &end, 10) : 0;
    return text && *text && !*end && rank < RANKS_MAX ? (uint32_t)rank : WEFT_NO_RANK;
}

struct label {
    char text[32];
};

static struct label name_of(uint32_t rank, const char *otherwise, uint32_t number)
{
    struct label name;
    snprintf(name.text, sizeof name.text, "%s %" PRIu32, rank == WEFT_NO_RANK ? otherwise : "rank",
             rank == WEFT_NO_RANK ? number : rank);
    return name;
}

static struct label own_name(void)
{
    return name_of(own_rank(), "process", (uint32_t)getpid());
}

void print_failure(const char *text)
{
    const char *const level = secure_getenv("WEFT_LOG");
    char host[sizeof((weft_peer_report){0}).host + 1] = "";
    gethostname(host, sizeof host - 1);
    if (!level || strcasecmp(level, "off") != 0)
        fprintf(stderr, "weft fails at %s on %s: %s\n", own_name().text, host, text);
}

void print_last_error(void)
{
    print_failure(weft_last_error());
}

/* When a job breaks, the first error is the cause, and later ones are its consequences. */
void print_last_error_once(int status)
{
    static atomic_uint_fast64_t printed;
    const uint64_t bit = UINT64_C(1) << ((unsigned)-status % 64);
    if (!(atomic_fetch_or(&printed, bit) & bit))
        print_last_error();
}

/* No peer is ever removed, so their numbers have no gap. */
void report_traffic(weft_endpoint *weft)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    for (weft_peer peer = 0; weft_peer_info(weft, peer, &report) == WEFT_OK; peer++)
        if (report.provider[0])
            fprintf(stderr,
                    "weft: %s and %s: %" PRIu64 " bytes sent, %" PRIu64
                    " received by %s %s, cipher %s\n",
                    own_name().text, name_of(report.rank, "peer", peer).text, report.bytes_sent,
                    report.bytes_received, report.provider, report.path, report.cipher);
}
