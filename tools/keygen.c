/* `weft keygen`, and the random text of which keys are made. */
#include "command.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#define COMMAND "weft keygen"

static const char help[] = "Usage: weft keygen\n"
                           "\n"
                           "Prints a new key for WEFT_KEY: 256 random bits, in hexadecimal.\n"
                           "\n"
                           "Options:\n"
                           "  -h, --help   show this help\n"
                           "\n"
                           "Examples:\n"
                           "  export WEFT_KEY=$(weft keygen)\n"
                           "  (umask 077; weft keygen >job.key)\n";

bool random_text(char *text, size_t count)
{
    unsigned char bytes[KEY_BYTES];
    if (getentropy(bytes, count) != 0)
        return false;
    for (size_t i = 0; i < count; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    return true;
}

int command_keygen(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    char key[2 * KEY_BYTES + 1];
    if (next_option(COMMAND, argc, argv, "+:h", options) == 'h') {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    if (optind < argc)
        refuse_argument(COMMAND, argv[optind]);
    if (!random_text(key, KEY_BYTES)) {
        perror(COMMAND ": cannot get random bytes");
        return EXIT_FAILURE;
    }
    puts(key);
    return EXIT_SUCCESS;
}
