/* outsider SETTINGS HOST:PORT: sends a fragment to a rank of Open MPI, and waits until that ends.
 */
#include <stdio.h>
#include <weft.h>

int main(int argc, char **argv)
{
    weft_endpoint *endpoint;
    weft_peer rank;
    if (argc != 3 || weft_open(argv[1], &endpoint) != WEFT_OK ||
        weft_peer_add(endpoint, argv[2], &rank) != WEFT_OK ||
        weft_send_active(endpoint, rank, 0, 0, &(struct iovec){"forged", 6}, 1, NULL, NULL) < 0) {
        fprintf(stderr, "outsider: %s\n", weft_last_error());
        return 1;
    }
    if (weft_recv(endpoint, rank, 0, 0, NULL, 0, NULL) != WEFT_OK)
        fprintf(stderr, "outsider: %s\n", weft_last_error());
    return 0;
}
