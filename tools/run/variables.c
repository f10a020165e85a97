/* The WEFT_ variables that make a job of some processes, and what stands behind them. */
#include "variables.h"
#include "../command.h"
#include "describe.h"
#include "progress.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/provider.h>

enum { NOTICE_BYTES = 12 };

static char notice[PATH_MAX];

bool is_setting(const char *variable)
{
    return strncmp(variable, "WEFT_", strlen("WEFT_")) == 0;
}

static bool is_set(const char *name)
{
    const char *value = getenv(name);
    return value && *value;
}

static bool check(bool done)
{
    if (!done)
        fprintf(stderr, "weft run: cannot prepare the environment: %s\n", strerror(errno));
    return done;
}

bool export_job(uint32_t size)
{
    const bool keeps_key = is_set("WEFT_GATEWAY") && is_set("WEFT_KEY"); /* the gateway's */
    char key[2 * KEY_BYTES + 1], number[16];
    snprintf(number, sizeof number, "%u", size);
    unsetenv("WEFT_RANK");
    unsetenv("WEFT_RENDEZVOUS");
    unsetenv("WEFTRUN_EXIT_NOTICE");
    unsetenv("WEFTRUN_ONE_HOST");
    return check(random_text(key, KEY_BYTES) && setenv("WEFT_KEY", key, !keeps_key) == 0 &&
                 setenv("WEFT_SIZE", number, 1) == 0);
}

void add_own_folder_to_path(void)
{
    char own[PATH_MAX] = "", *path;
    const char *const before = getenv("PATH");
    if (readlink("/proc/self/exe", own, sizeof own - 1) <= 0 || !before ||
        asprintf(&path, "%s:%.*s", before, (int)(strrchr(own, '/') - own), own) < 0)
        return;
    setenv("PATH", path, 1);
    free(path);
}

/* Binds a port without listening. Rank 0 can bind it too, as both use SO_REUSEADDR, but the kernel
 * gives it to nobody who asks for a free port. Returns it, or 0. */
static uint16_t reserve_port(union weft_socket_address address)
{
    const int on = 1, off = 0;
    socklen_t length = sizeof address;
    const int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;
    if (address.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, &address.any, length) == 0 && getsockname(fd, &address.any, &length) == 0)
        return ntohs(address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
    const int error = errno;
    close(fd);
    errno = error;
    return 0;
}

static uint16_t reserve_on_loopback(void)
{
    char rendezvous[32];
    const uint16_t v4 = reserve_port((union weft_socket_address){
        .v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}});
    const uint16_t port = v4 ? v4
                             : reserve_port((union weft_socket_address){
                                   .v6 = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback}});
    snprintf(rendezvous, sizeof rendezvous, v4 ? "127.0.0.1:%u" : "[::1]:%u", port);
    if (!port)
        fprintf(stderr,
                "weft run: cannot bind a port on 127.0.0.1 or ::1: %s\n"
                "If loopback is down, bring it up with `ip link set lo up`.\n",
                strerror(errno));
    return port && check(setenv("WEFT_RENDEZVOUS", rendezvous, 1) == 0 &&
                         setenv("WEFTRUN_ONE_HOST", "1", 1) == 0)
               ? port
               : 0;
}

/* The one on which an endpoint would listen, so that it is free and within WEFT_PORTS. */
static uint16_t find_open_port(void)
{
    weft_endpoint *endpoint;
    const char *failure = NULL;
    const int status =
        weft_open("providers=tcp gateway= keeper=off listen=on launcher=none", &endpoint);
    char *const text = status == WEFT_OK ? describe(endpoint, &failure) : NULL;
    const char *const line = text ? strstr(text, "\nlisten ") : NULL;
    const char *const colon = line ? memrchr(line, ':', strcspn(line + 1, "\n")) : NULL;
    const uint16_t port = colon ? (uint16_t)strtoul(colon + 1, NULL, 10) : 0;
    if (!port)
        fprintf(stderr, "weft run: %s%s\n",
                status == WEFT_ERR_SETTING ? "" : "no port for the rendezvous: ",
                failure ? failure : weft_last_error());
    free(text);
    weft_close(endpoint);
    return port;
}

uint16_t reserve_rendezvous(bool on_loopback)
{
    if (on_loopback)
        return reserve_on_loopback();
    /* Should neither be bound, rank 0 will say what is wrong with the port. */
    const uint16_t port = find_open_port();
    if (port && !reserve_port((union weft_socket_address){
                    .v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}}))
        reserve_port(
            (union weft_socket_address){.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}});
    return port;
}

void export_progress_pipe(int descriptor)
{
    struct stat status;
    char inode[24];
    if (fstat(descriptor, &status) != 0)
        return;
    snprintf(inode, sizeof inode, "%llu", (unsigned long long)status.st_ino);
    setenv(PROGRESS_PIPE, inode, 1);
}

bool export_exit_notice(void)
{
    char name[2 * NOTICE_BYTES + 1];
    const char *const folder = getenv("TMPDIR");
    if (!check(random_text(name, NOTICE_BYTES)))
        return false;
    snprintf(notice, sizeof notice, "%s/weft-%s", folder && *folder == '/' ? folder : "/tmp", name);
    return check(setenv("WEFTRUN_EXIT_NOTICE", notice, 1) == 0);
}

/* A symbolic link appears whole or not at all, and only the first stands. */
void post_exit_notice(uint32_t rank)
{
    char number[16];
    snprintf(number, sizeof number, "%u", rank);
    if (symlink(number, notice) != 0)
        return; /* the ranks still have join_timeout */
}

void remove_exit_notice(void)
{
    unlink(notice);
}
