/* weft_describe() into a string of the right size. */
#include "describe.h"

#include <stdlib.h>

char *describe(weft_endpoint *endpoint, const char **failure)
{
    /* The text may grow between two calls, hence the loop and the spare room. */
    for (size_t capacity = 16384;;) {
        char *text = malloc(capacity);
        if (!text) {
            *failure = "out of memory";
            return NULL;
        }
        const int length = weft_describe(endpoint, text, capacity);
        if (length >= 0 && (size_t)length < capacity)
            return text;
        free(text);
        if (length < 0) {
            *failure = weft_last_error();
            return NULL;
        }
        capacity = 2 * (size_t)length;
    }
}
