/* Endpoints' names in each address format. A name is a packed weft address, which holds its own
 * secret, or a socket address, which serves only where the `key` setting is shared. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "adapter.h"
#include "base/secret.h"

enum { LOOKUP_TRIES = 100, LOOKUP_PAUSE_US = 10000 };

size_t name_size(uint32_t format)
{
    return format == FI_SOCKADDR_IN    ? sizeof(struct sockaddr_in)
           : format == FI_SOCKADDR_IN6 ? sizeof(struct sockaddr_in6)
                                       : ADDRESS_SIZE;
}

uint32_t info_format(const struct fi_info *info)
{
    const size_t size = info->src_addr    ? info->src_addrlen
                        : info->dest_addr ? info->dest_addrlen
                                          : 0;
    if (info->addr_format != FI_SOCKADDR)
        return info->addr_format;
    return size == name_size(FI_SOCKADDR_IN6) ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
}

union name name_read(uint32_t format, const void *bytes)
{
    union name name = {{0}};
    memcpy(format == FI_FORMAT_UNSPEC ? (void *)&name : &name.socket, bytes, name_size(format));
    return name;
}

void name_write(uint32_t format, const union name *name, void *bytes, size_t *length)
{
    if (*length > 0)
        memcpy(bytes, format == FI_FORMAT_UNSPEC ? (const void *)name : &name->socket,
               MIN(*length, name_size(format)));
    *length = name_size(format);
}

uint32_t name_format(const union name *name)
{
    if (name->zero != 0)
        return FI_FORMAT_UNSPEC;
    return name->socket.any.sa_family == AF_INET    ? FI_SOCKADDR_IN
           : name->socket.any.sa_family == AF_INET6 ? FI_SOCKADDR_IN6
                                                    : FI_FORMAT_UNSPEC;
}

bool name_resolve(uint32_t format, const char *node, const char *service, uint64_t flags,
                  union name *name)
{
    const struct addrinfo hints = {.ai_flags = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
                                               (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
                                   .ai_family = format == FI_SOCKADDR_IN    ? AF_INET
                                                : format == FI_SOCKADDR_IN6 ? AF_INET6
                                                                            : AF_UNSPEC,
                                   .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    const int error = getaddrinfo(node, service, &hints, &found);
    if (error != 0) {
        WARN("cannot resolve node \"%s\" and service \"%s\": %s", shown_text(node ? node : "").text,
             shown_word(service ? service : "").text, gai_strerror(error));
        return false;
    }
    *name = (union name){{0}};
    memcpy(&name->socket, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

struct socket_text name_text(const union name *name)
{
    const bool v6 = name_format(name) == FI_SOCKADDR_IN6;
    struct socket_text text = {
        .port = ntohs(v6 ? name->socket.v6.sin6_port : name->socket.v4.sin_port)};
    getnameinfo(&name->socket.any, sizeof name->socket, text.host, sizeof text.host, NULL, 0,
                NI_NUMERICHOST);
    snprintf(text.host_and_port, sizeof text.host_and_port, v6 ? "[%s]:%u" : "%s:%u", text.host,
             text.port);
    return text;
}

/* Only weft_describe() gives the listening port and the interfaces. It lists the best first. */
int name_of_listener(weft_endpoint *weft, uint32_t format, union name *name)
{
    const int length = weft_describe(weft, NULL, 0);
    char *const description = length < 0 ? NULL : malloc((size_t)length + 1);
    if (!description)
        return -FI_ENOMEM;
    weft_describe(weft, description, (size_t)length + 1);
    const int family = format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
    union socket_address *const socket = &name->socket;
    void *const ip = family == AF_INET6 ? (void *)&socket->v6.sin6_addr : &socket->v4.sin_addr;
    uint16_t port = 0;
    *name = (union name){{0}};
    for (char *rest = description, *line; (line = strsep(&rest, "\n"));) {
        char host[INET6_ADDRSTRLEN];
        if (strncmp(line, "listen ", strlen("listen ")) == 0)
            port = (uint16_t)strtoul(strrchr(line, ':') + 1, NULL, 10);
        else if (socket->any.sa_family != family && strstr(line, "(selected)") &&
                 sscanf(line, "interface %*s %45[^/%]", host) == 1 && inet_pton(family, host, ip))
            socket->any.sa_family = (sa_family_t)family;
    }
    free(description);
    *(family == AF_INET6 ? &socket->v6.sin6_port : &socket->v4.sin_port) = htons(port);
    return port != 0 && socket->any.sa_family == family ? 0 : -FI_EADDRNOTAVAIL;
}

/* Retries, since an endpoint starts listening shortly before it registers its address. */
static int fetch_address(weft_endpoint *client, weft_peer server, uint8_t packed[ADDRESS_SIZE])
{
    int status = WEFT_ERR_KEY;
    for (int try = 0; try < LOOKUP_TRIES && status == WEFT_ERR_KEY; try++) {
        if (try > 0)
            usleep(LOOKUP_PAUSE_US);
        status = weft_get(client, server, OWN_ADDRESS_KEY, 0, packed, ADDRESS_SIZE, NULL, NULL);
        if (status == WEFT_OK)
            status = weft_flush(client, server);
    }
    return status;
}

/* Uses a temporary endpoint. weft cannot add a peer by host and port once that peer has connected
 * to the same endpoint, and in libfabric either side may connect first. */
int name_look_up(union name *name)
{
    weft_endpoint *client = NULL;
    weft_peer server;
    int status = open_weft("launcher=none listen=off advertise=", &client);
    if (status == WEFT_OK)
        status = weft_peer_add(client, name_text(name).host_and_port, &server);
    if (status == WEFT_OK)
        status = fetch_address(client, server, name->packed);
    if (status != WEFT_OK)
        print_last_error();
    weft_close(client);
    return -error_of(status);
}
