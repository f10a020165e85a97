/* The WEFT_ variables that make a job of some processes, and what stands behind them. Each function
 * that fails has said why. */
#ifndef TOOLS_RUN_VARIABLES_H
#define TOOLS_RUN_VARIABLES_H

#include <stdbool.h>
#include <stdint.h>

/* Whether a name, or NAME=VALUE, starts with WEFT_. */
bool is_setting(const char *variable);

/* Sets the size and a new key, and forgets an outer job. */
bool export_job(uint32_t size);

/* At its end, so that a rank finds `weft bench` wherever this weft is. */
void add_own_folder_to_path(void);

/* Keeps a port for rank 0 until this process ends: on loopback, where it also sets the rendezvous
 * and has the ranks listen, or else on every address. Returns it, or 0. */
uint16_t reserve_rendezvous(bool on_loopback);

/* Names a file by which this host's ranks learn, while joining, that a rank has ended. */
bool export_exit_notice(void);
void post_exit_notice(uint32_t rank);
void remove_exit_notice(void);

/* Tells `weft bench` that this pipe leads to a terminal. */
void export_progress_pipe(int descriptor);

#endif
