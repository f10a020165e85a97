/* Failing, checked bytes and meeting through files, for the programs of the network tests. */
#include "rank.h"

#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_MS = 50000, GLANCE_US = 2000 };

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(1); /* skips the leak check, whose report would bury the reason */
}

int must(int status)
{
    if (status < 0)
        fail("status %d (%s)\n%s", status, weft_strerror(status), weft_last_error());
    return status;
}

long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static uint8_t pattern_byte(size_t position, unsigned seed)
{
    return (uint8_t)(((position + 1) * (2 * (uint64_t)seed + 1) * 0x9e3779b97f4a7c15) >> 56);
}

void pattern_fill(uint8_t *bytes, size_t length, unsigned seed)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = pattern_byte(i, seed);
}

void pattern_check(const uint8_t *bytes, size_t length, unsigned seed)
{
    for (size_t i = 0; i < length; i++)
        if (bytes[i] != pattern_byte(i, seed))
            fail("byte %zu of %zu is wrong in message %u", i, length, seed);
}

static unsigned number_from(const char *variable)
{
    const char *text = getenv(variable);
    if (!text)
        fail("%s is not set: start this with netlab-job", variable);
    return (unsigned)strtoul(text, NULL, 10);
}

struct rank rank_from_environment(const char *folder)
{
    setvbuf(stdout, NULL, _IOLBF, 0); /* the test reads while the rank runs */
    return (struct rank){number_from("WEFT_RANK"), number_from("WEFT_SIZE"), folder};
}

static void await_file(const char *path, bool present)
{
    long deadline = now_ms() + PATIENCE_MS;
    while ((access(path, F_OK) == 0) != present) {
        if (now_ms() > deadline)
            fail("%s never %s", path, present ? "came" : "went");
        usleep(GLANCE_US);
    }
}

/* Renamed into place, so that no reader sees half of it. */
static void publish(const struct rank *rank, const char *name, const char *text)
{
    char draft[PATH_MAX], path[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/draft.%u", rank->folder, rank->number);
    snprintf(path, sizeof path, "%s/%s.%u", rank->folder, name, rank->number);
    FILE *file = fopen(draft, "w");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0 || rename(draft, path) != 0)
        fail("cannot write %s", path);
}

void rank_reach(const struct rank *rank, const char *stage)
{
    char path[PATH_MAX];
    publish(rank, stage, "");
    for (unsigned other = 0; other < rank->size; other++) {
        snprintf(path, sizeof path, "%s/%s.%u", rank->folder, stage, other);
        await_file(path, true);
    }
    snprintf(path, sizeof path, "%s/hold-%s", rank->folder, stage);
    await_file(path, false);
}

void rank_publish_address(const struct rank *rank, weft_endpoint *endpoint)
{
    char address[WEFT_ADDRESS_MAX];
    must(weft_address(endpoint, address));
    publish(rank, "address", address);
}

weft_peer rank_add_published(const struct rank *rank, weft_endpoint *endpoint, unsigned other)
{
    char path[PATH_MAX], address[WEFT_ADDRESS_MAX];
    snprintf(path, sizeof path, "%s/address.%u", rank->folder, other);
    await_file(path, true);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(address, sizeof address, file))
        fail("cannot read %s", path);
    fclose(file);
    weft_peer peer;
    must(weft_peer_add(endpoint, address, &peer));
    return peer;
}

void print_path(weft_endpoint *endpoint, weft_peer peer, unsigned number)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    must(weft_peer_info(endpoint, peer, &report));
    printf("path %u %s %s\n", number, report.provider, report.path);
}

void print_description(weft_endpoint *endpoint)
{
    static char text[1 << 18];
    if ((size_t)must(weft_describe(endpoint, text, sizeof text)) >= sizeof text)
        fail("the description is longer than %zu bytes", sizeof text);
    fputs(text, stdout);
}
