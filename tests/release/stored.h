/* The stored samples of the wire format. An entry is a name on a line of its own, and then indented
 * tokens:
 *
 *     0100     bytes, in hex
 *     61*20    one byte, 20 times
 *     'text'   its letters
 *     @name    a word of 8 bytes that one side is free to choose, such as an id */
#pragma once

#include <stdio.h>

#include "../unit/unit.h"

enum { STORED_MAX = 12000, STORED_WORDS_MAX = 8, WORD_NAME_SIZE = 16 };

struct stored {
    size_t length, word_count;
    uint8_t bytes[STORED_MAX + 1]; /* zeros follow, and stand for the words */
    struct {
        char name[WORD_NAME_SIZE];
        size_t at;
    } words[STORED_WORDS_MAX];
};

FILE *stored_open(int version, const char *file);
struct stored stored(const char *file, const char *name);
void assert_stored(const char *file, const char *name, const void *bytes, size_t length);

/* Fills in bytes that count up from `first`. */
void count_up(void *bytes, size_t length, uint8_t first);
/* From now on libsodium's random bytes do that too. */
void fix_random_bytes(uint8_t first);

void failed(const char *file, int line);
#define OK(call) ((call) == WEFT_OK ? (void)0 : failed(__FILE__, __LINE__))
#define assert_fails(call, status, words)                                                          \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        if (!strstr(weft_last_error(), words))                                                     \
            fail_msg("no \"%s\" in: %s", words, weft_last_error());                                \
    } while (0)
