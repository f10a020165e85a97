/* `weft run`: reads the command line, and puts what makes a job into the environment. */
#include "command.h"
#include "supervisor.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RANKS_MAX = 4096, KEY_BYTES = 32 };

static const char command[] = "weft run";
static const char help[] =
    "Usage: weft run -n N PROGRAM [ARGUMENT]...\n"
    "\n"
    "Starts N ranks of PROGRAM on this host, which find each other with weft_join().\n"
    "Rank 0 gets standard input. When a rank fails, the others are ended, and its exit\n"
    "status becomes that of the job.\n"
    "\n"
    "Options:\n"
    "  -n, --ranks N   how many ranks to start\n"
    "  -h, --help      show this help\n"
    "\n"
    "Example:\n"
    "  weft run -n 4 weft bench soak --seconds 5\n";

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Binds a free port without listening. Rank 0 can bind it too, as both use SO_REUSEADDR, but the
 * kernel gives it to nobody who asks for a free port. Returns the socket, or -1. */
static int reserve_port(union socket_address *address, socklen_t length)
{
    const int on = 1;
    const int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, &address->any, length) == 0 && getsockname(fd, &address->any, &length) == 0)
        return fd;
    const int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static int reserve_rendezvous(char *text, size_t capacity)
{
    union socket_address address = {
        .v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    int fd = reserve_port(&address, sizeof address.v4);
    if (fd >= 0) {
        snprintf(text, capacity, "127.0.0.1:%u", (unsigned)ntohs(address.v4.sin_port));
        return fd;
    }
    address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    fd = reserve_port(&address, sizeof address.v6);
    snprintf(text, capacity, "[::1]:%u", (unsigned)ntohs(address.v6.sin6_port));
    return fd;
}

static bool export_key(void)
{
    unsigned char bytes[KEY_BYTES];
    char key[2 * KEY_BYTES + 1];
    if (getentropy(bytes, sizeof bytes) != 0)
        return false;
    for (size_t i = 0; i < KEY_BYTES; i++)
        snprintf(key + 2 * i, 3, "%02x", bytes[i]);
    return setenv("WEFT_KEY", key, 1) == 0;
}

static bool is_set(const char *name)
{
    const char *value = getenv(name);
    return value && *value;
}

static bool export_job(uint32_t ranks, const char *rendezvous)
{
    /* Every rank is on this host, so there is no reason to be reachable from others. */
    if (!is_set("WEFT_IF_INCLUDE") && !is_set("WEFT_IF_EXCLUDE") &&
        setenv("WEFT_IF_INCLUDE", "lo", 1) != 0)
        return false;
    char size[16];
    snprintf(size, sizeof size, "%u", ranks);
    return setenv("WEFT_SIZE", size, 1) == 0 && setenv("WEFT_RENDEZVOUS", rendezvous, 1) == 0 &&
           export_key();
}

static int run_job(uint32_t ranks, char **program)
{
    char rendezvous[32];
    const int reservation = reserve_rendezvous(rendezvous, sizeof rendezvous);
    if (reservation < 0) {
        fprintf(stderr,
                "%s: cannot bind a port on 127.0.0.1 or ::1: %s\n"
                "If loopback is down, bring it up with `ip link set lo up`.\n",
                command, strerror(errno));
        return EXIT_FAILURE;
    }
    int status = EXIT_FAILURE;
    if (export_job(ranks, rendezvous))
        status = supervise(ranks, program);
    else
        fprintf(stderr, "%s: cannot prepare the environment: %s\n", command, strerror(errno));
    close(reservation);
    return status;
}

int command_run(int argc, char **argv)
{
    static const struct option options[] = {
        {"ranks", required_argument, NULL, 'n'}, {"help", no_argument, NULL, 'h'}, {0}};

    uint32_t ranks = 0;
    for (int option; (option = next_option(command, argc, argv, "+:n:h", options)) != -1;) {
        if (option == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        ranks = (uint32_t)parse_count(command, "-n", optarg, RANKS_MAX);
    }
    if (ranks == 0)
        usage_error(command, "say how many ranks to start, as in `weft run -n 2 PROGRAM`");
    if (optind == argc)
        usage_error(command, "name a program to start, as in `weft run -n %u PROGRAM`", ranks);
    return run_job(ranks, argv + optind);
}
