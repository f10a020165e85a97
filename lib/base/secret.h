/* What makes a key, and what a message may repeat of typed text. Any such text may be a key or an
 * address in the wrong place, so it is shown only if it is too short for one, or reads as a name.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Whoever is asked to prove a key can guess at it offline. */
enum { KEY_LENGTH_MIN = 16 };

#define KEY_TOO_SHORT                                                                              \
    "has fewer than 16 characters, so it could be guessed. Make one with `weft keygen`"

#define HIDDEN_TEXT "<hidden>"
#define ASCII_DIGITS "0123456789"
#define ASCII_LOWER "abcdefghijklmnopqrstuvwxyz"
#define ASCII_UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define ASCII_ALNUM ASCII_DIGITS ASCII_LOWER ASCII_UPPER

/* By value, for use as an argument: printf("%s", shown_word(text).text). */
struct shown {
    char text[512];
};

/* Names keep to one case but for a few capitals, and seldom go from letters to digits and back. */
static inline bool is_jumbled(const char *text, size_t length, bool has_punctuation)
{
    size_t digits = 0, lower = 0, upper = 0, changes = 0;
    for (size_t i = 0; i < length; i++) {
        digits += strchr(ASCII_DIGITS, text[i]) != NULL;
        lower += strchr(ASCII_LOWER, text[i]) != NULL;
        upper += strchr(ASCII_UPPER, text[i]) != NULL;
        changes += i > 0 && !strchr(ASCII_DIGITS, text[i]) != !strchr(ASCII_DIGITS, text[i - 1]);
    }
    return length >= KEY_LENGTH_MIN &&
           ((lower > 1 && upper > 1 && 4 * (upper + digits) >= length) ||
            (!has_punctuation && changes > 3));
}

/* How many characters at `at` look random, or 0. It knows hexadecimal, UUIDs, both alphabets of
 * base64, and addresses. The punctuation of those counts only from the start of a word, since a
 * path or a host name may have a short random part. */
static inline size_t random_length(const char *text, const char *at)
{
    const size_t hex = strspn(at, ASCII_DIGITS "abcdefABCDEF"), plain = strspn(at, ASCII_ALNUM "+");
    const size_t base64 = strspn(at, ASCII_ALNUM "+/"), url = strspn(at, ASCII_ALNUM "-_");
    const bool starts_word =
        at - text < 2 || !strchr("./-_", at[-1]) || !strchr(ASCII_ALNUM, at[-2]);
    const bool after_prefix = at - text >= 5 && strncmp(at - 5, "weft.", 5) == 0;
    if ((after_prefix && url >= KEY_LENGTH_MIN) ||
        (starts_word && strspn(at, ASCII_DIGITS "abcdefABCDEF-") == url && url >= 32))
        return url;
    if (starts_word && base64 >= url && !(*at == '/' && at[base64] && strchr(".-_", at[base64])) &&
        is_jumbled(at, base64, true))
        return base64;
    if (is_jumbled(at, url, true) && (starts_word || url >= 32))
        return url;
    return hex >= KEY_LENGTH_MIN || is_jumbled(at, plain, false) ? plain : 0;
}

/* Copies text, but for what looks random. What does not fit is cut off. */
static inline void copy_hiding_random(char *to, size_t capacity, const char *text)
{
    size_t length = 0;
    to[0] = '\0';
    for (const char *at = text; *at && length < capacity;) {
        const size_t random = random_length(text, at), plain = strspn(at, ASCII_ALNUM "+");
        const size_t step = random ? random : plain ? plain : 1;
        length +=
            (size_t)snprintf(to + length, capacity - length, "%.*s",
                             (int)(random ? strlen(HIDDEN_TEXT) : step), random ? HIDDEN_TEXT : at);
        at += step;
    }
}

/* For a name that was accepted as one, such as a host with its port, and for others' messages. */
static inline struct shown shown_text(const char *text)
{
    struct shown shown;
    copy_hiding_random(shown.text, sizeof shown.text, text);
    return shown;
}

/* For what should have been a number or a keyword. Those are short, and no key is. */
static inline struct shown shown_word(const char *text)
{
    return shown_text(strlen(text) < KEY_LENGTH_MIN ? text : HIDDEN_TEXT);
}

/* A long item must have the punctuation of a host or a path, or it may be a passphrase. */
static inline bool reads_as_names(const char *list, const char *separators)
{
    for (size_t length; *(list += strspn(list, separators)); list += length) {
        length = strcspn(list, separators);
        if (length >= KEY_LENGTH_MIN && (strcspn(list, "./:") >= length ||
                                         strspn(list, ASCII_ALNUM "./:-_+*?%@[] \t") < length))
            return false;
    }
    return true;
}

/* For what should have been a host, a path or a list of names. */
static inline struct shown shown_name(const char *text)
{
    return shown_text(reads_as_names(text, ",;") && reads_as_names(text, ",; \t") ? text
                                                                                  : HIDDEN_TEXT);
}
