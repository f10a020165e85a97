/* `weft mpi-env`: what its files share. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "../parts.h"

/* main.c */
/* Explains, prints a command that fails, since `eval` succeeds on empty text, and exits. */
_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Runs a shell command, and returns the start of its output, which lasts until the next call. */
const char *output_of(const char *command, bool *succeeded);
/* Gives the part's directory, or gives up. */
void require_part(enum part_id id, char directory[PATH_MAX]);
/* Makes libfabric find the provider named weft. */
void use_provider(void);

/* variables.c. These change this process's environment, and variables_print() prints the changes.
 */
/* Takes back what an earlier `weft mpi-env` has set. */
void variables_restore(void);
void variable_set(const char *name, const char *value);
/* Puts `first` before the variable's list, or before `preset` if it has none. */
void variable_prepend(const char *name, const char *first, char separator, const char *preset);
void variables_print(void);

/* open_mpi.c */
void use_open_mpi(const char *version);

/* hydra.c. `about` is what `mpirun --version` printed. */
void use_mpich(const char *version, const char *about);
void use_intel_mpi(void);
