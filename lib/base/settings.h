/* An endpoint's settings. The table in settings.c defines them. */
#pragma once

#include <stdbool.h>

#include "base/values.h"

enum { SETTINGS_MAX = 64, RAILS_MAX = 16, EAGER_LIMIT_MAX = 60 << 10, JOB_SIZE_MAX = 1 << 24 };

enum setting_source { SOURCE_DEFAULT, SOURCE_ENVIRONMENT, SOURCE_STRING, SOURCE_LAUNCHER };

/* Switches are 0 or 1, durations are in nanoseconds, and texts are never NULL. */
struct settings {
    const char *if_include, *if_exclude, *providers, *key, *rendezvous, *tcp_congestion;
    const char *shm_directory, *verbs_device, *ofi_provider, *ofi_fabric, *ofi_device;
    const char *launcher, *exit_notice;
    uint64_t shm_single_copy, verbs_port, verbs_gid, verbs_pkey;
    const char *advertise, *gateway;
    struct port_range ports;
    uint64_t shown_rank;
    uint64_t listen, keeper, batch, tcp_lend, log;
    uint64_t spin, connect_timeout, handshake_timeout, peer_timeout, close_timeout, join_timeout;
    uint64_t eager_limit, eager_memory, envelopes, max_handshakes, max_links, rails, rank, size;
    struct {
        char *text;
        enum setting_source source;
    } given[SETTINGS_MAX]; /* by row */
};

/* From the defaults, then the environment, then `string`, then the launcher. Destroy them even
 * after a failure. */
int settings_read(struct settings *settings, const char *string);
int settings_copy(struct settings *to, const struct settings *from);
int settings_set(struct settings *settings, const char *name, const char *value);
/* The same, for what follows from the launcher. */
int settings_derive(struct settings *settings, const char *name, const char *value);
enum setting_source settings_source(const struct settings *settings, const char *name);
void settings_destroy(struct settings *settings);

/* By name, for providers: "" and 0 if there is no such setting. */
const char *settings_text(const struct settings *settings, const char *name);
uint64_t settings_number(const struct settings *settings, const char *name);

/* The values in force, or with NULL the table itself. */
void settings_describe(const struct settings *settings, struct text *text);
