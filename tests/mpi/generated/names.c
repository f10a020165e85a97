/* Turns a case's choices into its name, and back. */
#include "cases.h"

#include <stdio.h>
#include <string.h>

static const char *value_name(const struct dimension *dimension, int value)
{
    return *(const char *const *)((const char *)dimension->table + value * dimension->row_size);
}

int count_dimensions(const struct family *family)
{
    int count = 0;
    while (family->dimensions[count].key)
        count++;
    return count;
}

int count_values(const struct dimension *dimension)
{
    int count = 0;
    while (value_name(dimension, count))
        count++;
    return count;
}

void print_name(const struct family *family, const int *choice)
{
    printf("%s", family->name);
    for (int i = 0; family->dimensions[i].key; i++)
        printf("/%s=%s", family->dimensions[i].key, value_name(&family->dimensions[i], choice[i]));
    printf("\n");
}

/* Steps over `word` if it comes next, and one of `ends` or the text's end follows it. */
static bool take(const char **text, const char *word, const char *ends)
{
    const size_t length = strlen(word);
    if (strcspn(*text, ends) != length || strncmp(*text, word, length) != 0)
        return false;
    *text += length + ((*text)[length] != '\0');
    return true;
}

bool parse_name(const struct family *family, const char *name, int *choice)
{
    if (!take(&name, family->name, "/"))
        return false;
    for (int i = 0; family->dimensions[i].key; i++) {
        const struct dimension *const dimension = &family->dimensions[i];
        if (!take(&name, dimension->key, "="))
            return false;
        for (choice[i] = 0; !take(&name, value_name(dimension, choice[i]), "/");)
            if (!value_name(dimension, ++choice[i]))
                return false;
    }
    return *name == '\0' && family->constrain(choice);
}
