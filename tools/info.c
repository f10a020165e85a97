/* `weft info`: what the library says about a fresh endpoint, or about its settings. */
#include "command.h"
#include "describe.h"

#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

static const char command[] = "weft info";
static const char help[] =
    "Usage: weft info [--settings]\n"
    "\n"
    "Opens an endpoint and shows its settings, interfaces, listening addresses and counters.\n"
    "\n"
    "Options:\n"
    "  --settings   instead list every setting: name, default and help, separated by tabs\n"
    "  -h, --help   show this help\n"
    "\n"
    "Example:\n"
    "  WEFT_IF_EXCLUDE='docker*' weft info\n";

static int show(weft_endpoint *endpoint)
{
    const char *failure;
    char *text = describe(endpoint, &failure);
    if (!text) {
        fprintf(stderr, "%s: %s\n", command, failure);
        return EXIT_FAILURE;
    }
    fputs(text, stdout);
    free(text);
    return EXIT_SUCCESS;
}

int command_info(int argc, char **argv)
{
    static const struct option options[] = {
        {"settings", no_argument, NULL, 's'}, {"help", no_argument, NULL, 'h'}, {0}};

    bool settings_only = false;
    for (int option; (option = next_option(command, argc, argv, "+:h", options)) != -1;) {
        if (option == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        settings_only = true;
    }
    if (optind < argc)
        usage_error(command, "unexpected argument \"%s\"", argv[optind]);
    if (settings_only)
        return show(NULL);

    weft_endpoint *endpoint;
    if (weft_open(NULL, &endpoint) < 0) {
        fprintf(stderr, "%s: %s\n", command, weft_last_error());
        return EXIT_FAILURE;
    }
    const int status = show(endpoint);
    weft_close(endpoint); /* nothing was sent, so nothing can be given up */
    return status;
}
