/* Sends a text to server.c and prints the answer. It may start before the server does.
 *   cc client.c -o client $(pkg-config --cflags --libs weft)
 *   WEFT_KEY=$(cat job.key) ./client server-host:7100 hello */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

enum { CHANNEL = 0, REQUEST = 1, REPLY = 2, TEXT_MAX = 255 };

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "client: %s\n", weft_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3 || strlen(argv[2]) > TEXT_MAX) {
        fprintf(stderr, "usage: client HOST:PORT TEXT, of up to %d bytes\n", TEXT_MAX);
        return 2;
    }
    weft_endpoint *endpoint;
    weft_peer server;
    weft_event reply;
    char text[TEXT_MAX];
    check(weft_open("listen=off", &endpoint)); /* it only connects, and needs no open port */
    check(weft_peer_add(endpoint, argv[1], &server));
    check(weft_send(endpoint, server, CHANNEL, REQUEST, argv[2], strlen(argv[2])));
    check(weft_recv(endpoint, server, CHANNEL, REPLY, text, sizeof text, &reply));
    printf("%.*s\n", (int)reply.length, text);
    check(weft_close(endpoint));
    return 0;
}
