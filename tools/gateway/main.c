/* `weft gateway`: the command line, the listeners and the loop. */
#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <inttypes.h>
#include <malloc.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../command.h"
#include "gateway.h"

#define COMMAND "weft gateway"
enum { LISTENERS_MAX = 16, PAUSE_MICROSECONDS = 100000, HEAP_KEPT = 16 << 20 };

static const char help[] =
    "Usage: WEFT_KEY=SECRET weft gateway --listen ADDRESS:PORT [OPTION]...\n"
    "\n"
    "Relays between processes that cannot connect to each other. Give each the same\n"
    "WEFT_KEY, and WEFT_GATEWAY=ADDRESS:PORT. It runs until SIGINT or SIGTERM.\n"
    "\n"
    "Options:\n"
    "  --listen ADDRESS:PORT   where to listen; may be repeated. 0.0.0.0 and [::] mean every\n"
    "                          interface, and port 0 any port\n"
    "  --memory SIZE           for data on its way, beyond 64 KiB a link (64M)\n"
    "  -v, --verbose           tell of each client that comes and goes\n"
    "  -h, --help              show this help\n"
    "\n"
    "Example:\n"
    "  WEFT_KEY=$(cat job.key) weft gateway --listen 0.0.0.0:7100\n";

struct listeners {
    struct evconnlistener *all[LISTENERS_MAX];
    size_t count;
};

static void on_accept(struct evconnlistener *listener, evutil_socket_t socket,
                      struct sockaddr *from, int size, void *gateway)
{
    (void)listener, (void)size;
    client_accept(gateway, socket, from);
}

static void resume(evutil_socket_t socket, short what, void *listener)
{
    (void)socket, (void)what;
    evconnlistener_enable(listener);
}

/* A listener that cannot accept stays readable, and watching it would spin. */
static void on_accept_error(struct evconnlistener *listener, void *self)
{
    static bool warned;
    const struct gateway *const gateway = self;
    if (!warned)
        fprintf(stderr, COMMAND ": cannot accept: %m. Each client needs a descriptor; see "
                                "`ulimit -Hn`.\n");
    warned = true;
    evconnlistener_disable(listener);
    event_base_once(gateway->loop, -1, EV_TIMEOUT, resume, listener,
                    &(struct timeval){0, PAUSE_MICROSECONDS});
}

static struct addrinfo *resolve(const char *given)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    const char *const colon = strrchr(given, ':');
    const size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    char host[NI_MAXHOST];
    struct addrinfo *found;
    if (digits == 0 || colon == given || colon[1 + digits] ||
        strtoul(colon + 1, NULL, 10) > UINT16_MAX)
        usage_error(COMMAND, "--listen needs ADDRESS:PORT, such as 0.0.0.0:7100, not \"%s\"",
                    shown_name(given).text);
    const int brackets = given[0] == '[' && colon[-1] == ']';
    snprintf(host, sizeof host, "%.*s", (int)(colon - given) - 2 * brackets, given + brackets);
    const int error = getaddrinfo(host, colon + 1, &hints, &found);
    if (error)
        usage_error(COMMAND, "cannot listen at \"%s\": %s", shown_text(given).text,
                    gai_strerror(error));
    return found;
}

/* For a host name, listens at the first of its addresses that works. */
static bool listen_at(struct gateway *gateway, const char *given, struct listeners *listeners)
{
    struct addrinfo *const found = resolve(given);
    struct evconnlistener *listener = NULL;
    for (const struct addrinfo *at = found; at && !listener; at = at->ai_next)
        listener = evconnlistener_new_bind(gateway->loop, on_accept, gateway,
                                           LEV_OPT_CLOSE_ON_FREE | LEV_OPT_REUSEABLE, INT32_MAX,
                                           at->ai_addr, (int)at->ai_addrlen);
    if (!listener)
        fprintf(stderr,
                COMMAND ": cannot listen at \"%s\": %m. Choose a free port, and an address "
                        "of this host.\n",
                shown_text(given).text);
    freeaddrinfo(found);
    if (!listener)
        return false;
    evconnlistener_set_error_cb(listener, on_accept_error);
    listeners->all[listeners->count++] = listener;
    return true;
}

static void announce(const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct sockaddr_storage address = {0};
        socklen_t size = sizeof address;
        char text[RELAY_ADDRESS_TEXT_SIZE];
        getsockname(evconnlistener_get_fd(listeners->all[i]), (struct sockaddr *)&address, &size);
        relay_format_address((struct sockaddr *)&address, text);
        printf("listening at %s\n", text);
    }
    fflush(stdout);
}

static void on_signal(evutil_socket_t signal, short what, void *loop)
{
    (void)signal, (void)what;
    event_base_loopbreak(loop);
}

static void serve(struct gateway *gateway, const struct listeners *listeners)
{
    struct event *const ends[] = {evsignal_new(gateway->loop, SIGINT, on_signal, gateway->loop),
                                  evsignal_new(gateway->loop, SIGTERM, on_signal, gateway->loop)};
    raise_descriptor_limit();
    signal(SIGPIPE, SIG_IGN);
    /* Otherwise the queues' buffers go back to the kernel, and are faulted in again. */
    mallopt(M_MMAP_THRESHOLD, HEAP_KEPT);
    mallopt(M_TRIM_THRESHOLD, HEAP_KEPT);
    for (size_t i = 0; i < 2; i++)
        event_add(ends[i], NULL);
    announce(listeners);
    event_base_dispatch(gateway->loop);
    clients_close(gateway);
    for (size_t i = 0; i < 2; i++)
        event_free(ends[i]);
    printf("admitted %" PRIu64 " clients and refused %" PRIu64 "; relayed %" PRIu64
           " links and %" PRIu64 " bytes\n",
           gateway->admitted, gateway->refused, gateway->streams, gateway->bytes);
}

static size_t read_options(int argc, char **argv, struct gateway *gateway,
                           const char *addresses[LISTENERS_MAX])
{
    static const struct option options[] = {{"listen", required_argument, NULL, 'l'},
                                            {"memory", required_argument, NULL, 'm'},
                                            {"verbose", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    size_t count = 0;
    for (int option; (option = next_option(COMMAND, argc, argv, "+:hv", options)) != -1;) {
        if (option == 'h') {
            fputs(help, stdout);
            exit(EXIT_SUCCESS);
        }
        if (option == 'l' && count == LISTENERS_MAX)
            usage_error(COMMAND, "--listen may be given %d times at most", LISTENERS_MAX);
        if (option == 'l')
            addresses[count++] = optarg;
        if (option == 'm')
            gateway->memory = parse_size(COMMAND, "--memory", optarg);
        gateway->verbose |= option == 'v';
    }
    if (optind < argc)
        refuse_argument(COMMAND, argv[optind]);
    if (count == 0)
        usage_error(COMMAND, "say where to listen, as in --listen 0.0.0.0:7100");
    return count;
}

int command_gateway(int argc, char **argv)
{
    struct gateway gateway = {.memory = 64 << 20};
    struct listeners listeners = {.count = 0};
    const char *addresses[LISTENERS_MAX], *const key = getenv("WEFT_KEY");
    const size_t count = read_options(argc, argv, &gateway, addresses);
    if (!key || !*key)
        usage_error(COMMAND, "it has no key, and would admit anybody. Set WEFT_KEY to the secret "
                             "of the processes that may use it");
    if (strlen(key) < KEY_LENGTH_MIN)
        usage_error(COMMAND, "WEFT_KEY " KEY_TOO_SHORT);
    if (!relay_keyring_open(&gateway.keyring, key) || !(gateway.loop = event_base_new())) {
        fputs(COMMAND ": cannot start OpenSSL or libevent\n", stderr);
        return EXIT_FAILURE;
    }
    list_init(&gateway.unauthenticated);
    list_init(&gateway.authenticated);
    list_init(&gateway.dirty);
    bool listening = true;
    for (size_t i = 0; i < count && listening; i++)
        listening = listen_at(&gateway, addresses[i], &listeners);
    if (listening)
        serve(&gateway, &listeners);
    for (size_t i = 0; i < listeners.count; i++)
        evconnlistener_free(listeners.all[i]);
    event_base_free(gateway.loop);
    relay_keyring_close(&gateway.keyring);
    return listening ? EXIT_SUCCESS : EXIT_FAILURE;
}
