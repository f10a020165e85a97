/* A server at a known port, with no launcher: it answers each text in capitals, until "quit".
 *   cc server.c -o server $(pkg-config --cflags --libs weft)
 *   (umask 077; weft keygen >job.key)
 *   WEFT_KEY=$(cat job.key) WEFT_PORTS=7100 ./server */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <weft.h>

enum { CHANNEL = 0, REQUEST = 1, REPLY = 2 };

int main(void)
{
    weft_endpoint *endpoint;
    char text[256] = "";
    if (weft_open(NULL, &endpoint) < 0) {
        fprintf(stderr, "server: %s\n", weft_last_error());
        return 1;
    }
    while (strcmp(text, "QUIT") != 0) {
        /* A client with the key becomes a peer by itself. Its failure is not the server's. */
        weft_event request;
        int status =
            weft_recv(endpoint, WEFT_ANY_PEER, CHANNEL, REQUEST, text, sizeof text - 1, &request);
        if (status == WEFT_OK) {
            text[request.length] = '\0';
            for (char *letter = text; *letter; letter++)
                *letter = (char)toupper((unsigned char)*letter);
            status = weft_send(endpoint, request.peer, CHANNEL, REPLY, text, request.length);
        }
        if (status < 0)
            fprintf(stderr, "server: %s\n", weft_last_error());
        for (weft_event event; weft_poll(endpoint, &event, 1, 0) > 0;)
            if (event.kind == WEFT_EVENT_PEER_LEFT || event.kind == WEFT_EVENT_PEER_LOST)
                weft_peer_remove(endpoint, event.peer);
    }
    return weft_close(endpoint) < 0;
}
