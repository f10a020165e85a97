/* Building messages in a fixed buffer. */
#include "base/text.h"

#include <string.h>

#include "base/secret.h"

struct text text_in(char *buffer, size_t capacity)
{
    if (capacity > 0)
        buffer[0] = '\0';
    return (struct text){buffer, capacity, 0};
}

void text_add_list(struct text *text, const char *format, va_list arguments)
{
    const size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    const int added = vsnprintf(room ? text->buffer + text->length : NULL, room, format, arguments);
    if (added > 0)
        text->length += (size_t)added;
}

void text_add(struct text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_add_list(text, format, arguments);
    va_end(arguments);
}

struct phrase phrase_of(const char *format, ...)
{
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

struct phrase quoted(const char *value)
{
    const struct shown shown = shown_text(value);
    struct phrase phrase;
    struct text text = text_in(phrase.text, sizeof phrase.text);
    text_add(&text, "\"");
    for (value = shown.text; *value && text.length + sizeof "\\x00...\"" < text.capacity; value++) {
        const unsigned char letter = (unsigned char)*value;
        if (letter < ' ' || letter == 0x7f)
            text_add(&text, "\\x%02x", letter);
        else
            text_add(&text, "%c", letter);
    }
    text_add(&text, "%s\"", *value ? "..." : "");
    return phrase;
}

struct phrase quoted_word(const char *value)
{
    return quoted(shown_word(value).text);
}

struct phrase quoted_name(const char *value)
{
    return quoted(shown_name(value).text);
}

struct phrase duration_phrase(uint64_t nanoseconds)
{
    const double seconds = (double)nanoseconds / 1e9;
    return seconds < 1 ? phrase_of("%.3g ms", seconds * 1e3)
                       : phrase_of("%.*g s", seconds < 100 ? 2 : 9, seconds);
}

struct phrase errno_phrase(int error)
{
    char scratch[sizeof(struct phrase)];
    return phrase_of("%s", strerror_r(error, scratch, sizeof scratch));
}

static void copy_from(char lowest, char *to, size_t capacity, const char *from, size_t length)
{
    size_t at = 0;
    for (; at < length && at + 1 < capacity; at++)
        to[at] = (char)(from[at] >= lowest && from[at] < 0x7f ? from[at] : '?');
    to[at] = '\0';
}

void copy_printable(char *to, size_t capacity, const void *from, size_t length)
{
    copy_from('!', to, capacity, from, length);
}

void copy_sentence(char *to, size_t capacity, const void *from, size_t length)
{
    copy_from(' ', to, capacity, from, length);
}
