/* An endpoint's settings. The table in settings.c defines them. */
#pragma once

#include <stdbool.h>

#include "base/values.h"

enum { SETTINGS_MAX = 64, RAILS_MAX = 16, EAGER_LIMIT_MAX = 60 << 10, JOB_SIZE_MAX = 1 << 24 };

enum setting_source { SOURCE_DEFAULT, SOURCE_ENVIRONMENT, SOURCE_STRING, SOURCE_LAUNCHER };

struct given {
    char *text;
    enum setting_source source;
};

/* Switches are 0 or 1, durations are in nanoseconds, and texts are never NULL. */
struct settings {
    const char *if_include, *if_exclude, *advertise, *gateway, *providers, *key;
    struct port_range ports;
    const char *launcher, *rendezvous;
    uint64_t rank, size;
    uint64_t join_timeout, connect_timeout, handshake_timeout, peer_timeout, refusal_timeout;
    uint64_t close_timeout, spin;
    uint64_t max_handshakes, max_links, max_rails, max_envelopes, eager_limit, eager_memory;
    uint64_t listen, linger, keeper, batch, log, encryption;
    uint64_t max_queued, max_active, detect_memory, pinned_memory, cuda_ipc;

    /* Providers ask for these by name. */
    const char *tcp_congestion, *shm_directory, *verbs_device;
    const char *ofi_provider, *ofi_fabric, *ofi_device;
    uint64_t tcp_lend, shm_single_copy, verbs_port, verbs_gid_index, verbs_pkey;
    uint64_t verbs_traffic_class, verbs_service_level, registration_cache;

    struct given given[SETTINGS_MAX];   /* by row */
    struct module_setting *for_modules; /* those named module_*, which have no row */
};

/* From the defaults, then the environment, then `string`, then the launcher. Destroy them even
 * after a failure. */
int settings_read(struct settings *settings, const char *string);
/* Copies all but the module_* settings. */
int settings_copy(struct settings *to, const struct settings *from);
/* Overrides a setting of the table with a value that weft has worked out for a job. */
int settings_set(struct settings *settings, const char *name, const char *value);
enum setting_source settings_source(const struct settings *settings, const char *name);
void settings_destroy(struct settings *settings);

/* By name: "" and UNSET if there is no such setting. */
const char *settings_text(const struct settings *settings, const char *name);
uint64_t settings_number(const struct settings *settings, const char *name);
/* A provider's settings_text(), which also finds a module's own and notes that it is known. */
const char *settings_ask(struct settings *settings, const char *name);
/* Once the modules are open, fails if a module_* was given that none has asked for. */
int settings_check_asked(const struct settings *settings);

/* Writes the values in force, or with NULL every setting with its default and help. */
void settings_describe(const struct settings *settings, struct text *text);
