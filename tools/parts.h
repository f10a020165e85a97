/* The optional parts of weft: modules and adapters, which are installed beside libweft. */
#ifndef TOOLS_PARTS_H
#define TOOLS_PARTS_H

#include <limits.h>
#include <stdbool.h>

enum part_id {
    PART_VERBS,
    PART_OFI,
    PART_CUDA,
    PART_PMIX,
    PART_OMPI4,
    PART_OMPI5,
    PART_LIBFABRIC,
    PARTS,
};

struct part {
    const char *name;
    const char *folder, *file; /* the folder is within libweft's, and "" for a module */
    const char *cure;          /* how to get it */
};
extern const struct part parts[PARTS];

/* Returns whether the part is installed, and gives the directory that it belongs in. */
bool part_locate(enum part_id id, char directory[PATH_MAX]);

#endif
