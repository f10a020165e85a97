/* What the programs of the network tests share: failing, checked bytes, and meeting through files,
 * which tells weft nothing about the network. */
#ifndef NETWORK_RANK_H
#define NETWORK_RANK_H

#include <weft.h>

struct rank {
    unsigned number, size;
    const char *folder; /* shared with the other ranks and the test */
};

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns `status`, or prints it with weft's explanation and exits. */
int must(int status);

long now_ms(void);

/* Bytes that differ by seed and by position. */
void pattern_fill(uint8_t *bytes, size_t length, unsigned seed);
void pattern_check(const uint8_t *bytes, size_t length, unsigned seed);

struct rank rank_from_environment(const char *folder);

/* Waits for all ranks to get here, and for the test to remove the file hold-STAGE if it made one.
 */
void rank_reach(const struct rank *rank, const char *stage);

void rank_publish_address(const struct rank *rank, weft_endpoint *endpoint);
weft_peer rank_add_published(const struct rank *rank, weft_endpoint *endpoint, unsigned other);

/* Prints "path RANK PROVIDER PATH". */
void print_path(weft_endpoint *endpoint, weft_peer peer, unsigned number);
void print_description(weft_endpoint *endpoint);

#endif
