/* A client of server.c, which outlasts a server that hangs or restarts. For each line of input,
 * "set NAME VALUE" or "get NAME", it prints a line.
 *   cc client.c -o kv-client $(pkg-config --cflags --libs weft)
 *   printf 'set colour green\nget colour\n' | WEFT_KEY=$(cat kv.key) ./kv-client server-host:7100
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol.h"

enum { ATTEMPTS = 4, FIRST_PAUSE_US = 100000 };

static weft_endpoint *endpoint;
static const char *server_name;
static int timeout_ms = 5000;

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "kv-client: %s\n", weft_last_error());
        exit(EXIT_FAILURE);
    }
}

/* On return the server cannot touch the buffer, whatever has become of the request. */
static int attempt(enum command command, struct request *request, void *buffer, size_t size,
                   weft_event *reply)
{
    weft_memory memory = WEFT_MEMORY_INIT;
    weft_options options = WEFT_OPTIONS_INIT;
    const uint32_t access = command == COMMAND_SET ? WEFT_ACCESS_GET : WEFT_ACCESS_PUT;
    weft_peer server; /* the same each time, until it is aborted */
    check(weft_peer_add(endpoint, server_name, &server));
    memory.peer = server;
    check(weft_register(endpoint, buffer, size, access | WEFT_ACCESS_ONE_PEER, &memory,
                        &request->region));
    check(weft_set_deadline(endpoint, timeout_ms, 0));

    options.flags = WEFT_QUIET;
    int status = weft_send_active(endpoint, server, CHANNEL_REQUEST, command,
                                  &(struct iovec){request, sizeof *request}, 1, &options, NULL);
    if (status == WEFT_OK)
        status = weft_recv(endpoint, server, CHANNEL_REPLY, WEFT_ANY_TAG, NULL, 0, reply);
    if (status < 0) {
        fprintf(stderr, "kv-client: %s\n", weft_last_error());
        check(weft_peer_abort(endpoint, server)); /* so no late reply can answer a later request */
    }
    check(weft_deregister(endpoint, request->region));
    for (weft_event event; weft_poll(endpoint, &event, 1, 0) > 0;)
        continue; /* peers' events would pile up */
    return status;
}

/* Returns false if the server has never answered. */
static bool call(enum command command, const char *name, char *value, size_t length)
{
    static char fetched[VALUE_MAX];
    struct request request = {.length = length};
    weft_event reply;
    snprintf(request.name, sizeof request.name, "%s", name);
    for (unsigned failures = 0; attempt(command, &request, value ? value : fetched,
                                        value ? length : VALUE_MAX, &reply) < 0;) {
        if (++failures == ATTEMPTS)
            return false;
        usleep(FIRST_PAUSE_US * ((1U << failures) - 2)); /* the first may be only an idle goodbye */
    }
    if (reply.tag != ANSWER_OK || reply.value > VALUE_MAX)
        puts(reply.tag == ANSWER_MISSING ? "missing" : "no room");
    else if (command == COMMAND_GET)
        printf("value %.*s\n", (int)reply.value, fetched);
    else
        puts("stored");
    fflush(stdout);
    return true;
}

static bool obey(char *line)
{
    const char *const word = strsep(&line, " "), *const name = strsep(&line, " ");
    const bool named = name && strlen(name) < NAME_SIZE;
    if (named && strcmp(word, "get") == 0 && !line)
        return call(COMMAND_GET, name, NULL, 0);
    if (named && strcmp(word, "set") == 0 && line && strlen(line) <= VALUE_MAX)
        return call(COMMAND_SET, name, line, strlen(line));
    fprintf(stderr,
            "kv-client: write \"set NAME VALUE\" or \"get NAME\", of up to %d and %d bytes\n",
            NAME_SIZE - 1, VALUE_MAX);
    return false;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3 || (argc > 2 && (timeout_ms = (int)strtol(argv[2], NULL, 10)) <= 0)) {
        fprintf(stderr, "usage: kv-client HOST:PORT [TIMEOUT_MS]\n");
        return 2;
    }
    server_name = argv[1];
    check(weft_open("listen=off", &endpoint));
    char *line = NULL;
    bool going = true;
    for (size_t capacity = 0; going && getline(&line, &capacity, stdin) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        going = obey(line);
    }
    free(line);
    check(weft_set_deadline(endpoint, timeout_ms, 0));
    weft_close(endpoint); /* every request has been answered, so only the goodbye can fail */
    return !going;
}
