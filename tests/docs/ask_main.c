/* Runs ask() of docs/interface.md against a peer that never answers. */
#include <weft.h>

int ask(weft_endpoint *endpoint, weft_peer server, uint64_t request, uint64_t *reply);

int main(void)
{
    weft_endpoint *client, *server;
    char address[WEFT_ADDRESS_MAX];
    weft_peer peer;
    uint64_t reply;
    if (weft_open(NULL, &client) < 0 || weft_open(NULL, &server) < 0 ||
        weft_address(server, address) < 0 || weft_peer_add(client, address, &peer) < 0)
        return 2;
    const int status = ask(client, peer, 1, &reply);
    weft_close(client);
    weft_close(server);
    return status != WEFT_ERR_TIMEOUT && status != WEFT_ERR_UNCERTAIN;
}
