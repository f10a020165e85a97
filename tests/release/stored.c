/* Reading the stored bytes. */
#include "stored.h"

#include <sodium.h>

#include "security/security.h"

static void add_token(struct stored *entry, const char *token)
{
    uint8_t *const at = entry->bytes + entry->length;
    const size_t room = STORED_MAX - entry->length;
    const char *end;
    size_t length = 8;
    if (*token == '@') {
        assert_true(entry->word_count < STORED_WORDS_MAX);
        snprintf(entry->words[entry->word_count].name, WORD_NAME_SIZE, "%s", token + 1);
        entry->words[entry->word_count++].at = entry->length;
    } else if (*token == '\'') {
        length = strlen(token) - 2;
        memcpy(at, token + 1, MIN(length, room));
    } else {
        assert_int_equal(sodium_hex2bin(at, room, token, strlen(token), NULL, &length, &end), 0);
        assert_true(*end == '\0' || *end == '*');
        if (*end) {
            length = strtoul(end + 1, NULL, 10);
            memset(at, *at, MIN(length, room));
        }
    }
    assert_true(length <= room);
    entry->length += length;
}

FILE *stored_open(int version, const char *file)
{
    char path[4096];
    snprintf(path, sizeof path, STORED "/v%d/%s.txt", version, file);
    FILE *const stream = fopen(path, "r");
    assert_non_null(stream);
    return stream;
}

struct stored stored(const char *file, const char *name)
{
    struct stored entry = {0};
    char line[1024], *rest;
    FILE *const stream = stored_open(WIRE_VERSION, file);
    for (bool inside = false; fgets(line, sizeof line, stream);) {
        line[strcspn(line, "\n")] = '\0';
        if (line[0] != ' ')
            inside = strcmp(line, name) == 0;
        else if (inside)
            for (char *token = strtok_r(line, " ", &rest); token;
                 token = strtok_r(NULL, " ", &rest))
                add_token(&entry, token);
    }
    fclose(stream);
    if (entry.length == 0)
        fail_msg("%s.txt has no %s", file, name);
    return entry;
}

void assert_stored(const char *file, const char *name, const void *bytes, size_t length)
{
    const struct stored entry = stored(file, name);
    assert_int_equal(length, entry.length);
    assert_memory_equal(bytes, entry.bytes, length);
}

void count_up(void *bytes, size_t length, uint8_t first)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)(first + i);
}

static uint8_t first_random_byte;

static void fill(void *const bytes, const size_t length)
{
    count_up(bytes, length, first_random_byte);
}

void fix_random_bytes(uint8_t first)
{
    static randombytes_implementation fixed;
    fixed = randombytes_sysrandom_implementation;
    fixed.buf = fill;
    first_random_byte = first;
    assert_true(sodium_init() >= 0 && randombytes_set_implementation(&fixed) == 0);
}

void failed(const char *file, int line)
{
    print_error("%s\n", weft_last_error());
    _fail(file, line);
}
