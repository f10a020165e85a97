/* What `weft info` finds, for other subcommands. */
#ifndef TOOLS_INFO_H
#define TOOLS_INFO_H

#include <jansson.h>

/* The object that `weft info --json` prints, from an endpoint's description, which it cuts up. */
json_t *info_gather(char *description);

#endif
