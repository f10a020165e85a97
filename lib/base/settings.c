/* The table of settings, and reading them from a string and the environment. */
#include "base/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/launcher.h"
#include "base/secret.h"

struct setting {
    const char *name;
    size_t offset;
    enum value_type type;
    const char *preset;
    uint64_t least, most;
    const char *help;
};

#define NAME(field) #field, offsetof(struct settings, field)
#define TIMEOUT_RANGE MILLISECOND, SECOND * 86400 * 365

static const struct setting table[] = {
    {NAME(if_include), VALUE_TEXT, "", 0, 0,
     "Use only these interfaces: names, globs and CIDRs, separated by commas."},
    {NAME(if_exclude), VALUE_TEXT, "", 0, 0,
     "Never use these interfaces, even if if_include names them."},
    {NAME(ports), VALUE_PORTS, "", 0, 0,
     "Listen on one port of this range, such as 20000-20099. Empty: any free port."},
    {NAME(listen), VALUE_SWITCH, "on", 0, 1,
     "Accept connections. If off, open no port, and only connect to peers."},
    {NAME(advertise), VALUE_TEXT, "", 0, 0,
     "More addresses at which peers can reach this one: HOST, HOST:PORT or HOST:FIRST-LAST."},
    {NAME(gateway), VALUE_TEXT, "", 0, 0,
     "The host:port of a `weft gateway`, which relays to peers that cannot be reached. Needs key."},
    {NAME(providers), VALUE_TEXT, "", 0, 0,
     "Use only these transports, the best first: shm, verbs, ofi, tcp, relay or a module's path."},
    {NAME(key), VALUE_SECRET, "", 0, 0,
     "The secret that a job's ranks, or a server and its clients, share. 16 characters or more."},
    {NAME(encryption), VALUE_ENCRYPTION, "on", ENCRYPTION_OFF, ENCRYPTION_ALL,
     "On: encrypt TCP. Off: do not, if the peer says off too. All: also avoid RDMA, which is "
     "plain."},
    {NAME(launcher), VALUE_TEXT, "", 0, 0,
     "One of weft, pmix, pmi, slurm, torchrun, kubernetes and none. Empty: detect it."},
    {NAME(rank), VALUE_COUNT, "", 0, JOB_SIZE_MAX - 1,
     "This process's rank, for weft_join. With launcher=none, it only labels this process in "
     "errors."},
    {NAME(size), VALUE_COUNT, "", 1, JOB_SIZE_MAX, "The number of ranks, for weft_join."},
    {NAME(rendezvous), VALUE_TEXT, "", 0, 0,
     "The host:port where rank 0 listens for the ranks that join."},
    {NAME(join_timeout), VALUE_DURATION, "120s", TIMEOUT_RANGE,
     "How long weft_join waits for the other ranks."},
    {NAME(connect_timeout), VALUE_DURATION, "30s", TIMEOUT_RANGE,
     "How long weft tries to connect to a peer. If unset, it waits longer for a stopped process."},
    {NAME(handshake_timeout), VALUE_DURATION, "10s", TIMEOUT_RANGE,
     "How long a new connection may take to authenticate."},
    {NAME(max_handshakes), VALUE_COUNT, "256", 1, 1 << 20,
     "The most incoming connections that may be waiting to authenticate at once."},
    {NAME(max_links), VALUE_COUNT, "", 2, 1 << 24,
     "The most links to keep open. Empty: as many as the limit on file descriptors allows."},
    {NAME(max_rails), VALUE_COUNT, "4", 0, RAILS_MAX,
     "The most extra connections to one peer over which large transfers are spread."},
    {NAME(peer_timeout), VALUE_DURATION, "30s", SECOND, SECOND * 86400,
     "How long a peer's host may be silent before the peer counts as lost."},
    {NAME(refusal_timeout), VALUE_DURATION, "5s", MILLISECOND, SECOND * 86400,
     "How long a peer's address may refuse connections before weft gives up on the peer."},
    {NAME(close_timeout), VALUE_DURATION, "10s", TIMEOUT_RANGE,
     "How long closing, exiting or removing a peer waits for unfinished sends and the goodbye."},
    {NAME(linger), VALUE_SWITCH, "off", 0, 1,
     "On: closing waits without limit until each living peer has buffered all that was sent to "
     "it."},
    {NAME(keeper), VALUE_SWITCH, "on", 0, 1,
     "Run a progress thread. If off, data moves only inside calls, and calls must not overlap."},
    {NAME(spin), VALUE_SHORT_TIME, "200us", 0, SECOND * 86400,
     "How long a waiting call polls before it sleeps."},
    {NAME(batch), VALUE_SWITCH, "on", 0, 1,
     "Collect a burst of non-blocking sends, and send it at the next poll or after about 1 ms."},
    {NAME(eager_limit), VALUE_BYTES, "32KiB", 0, EAGER_LIMIT_MAX,
     "The longest send that need not wait for its receive. Two peers use the lower of their "
     "limits."},
    {NAME(eager_memory), VALUE_BYTES, "64MiB", 0, UINT64_C(1) << 40,
     "The memory for messages that arrive before their receive. When it is full, senders wait."},
    {NAME(max_envelopes), VALUE_COUNT, "1000000", 0, UINT64_C(1) << 32,
     "The most unmatched large messages that an endpoint tracks. Past it, senders wait."},
    {NAME(max_queued), VALUE_BYTES, "", 1, UINT64_C(1) << 40,
     "The most bytes that may wait to be sent to one peer. Past it, new sends fail. Empty: no "
     "limit."},
    {NAME(max_active), VALUE_BYTES, "4GiB", 0, UINT64_C(1) << 40,
     "The longest active message that this endpoint accepts. It also caps eager_limit."},
    {NAME(detect_memory), VALUE_SWITCH, "off", 0, 1,
     "On: ask the GPU's driver where each buffer is, so that GPU buffers need no options.region."},
    {NAME(pinned_memory), VALUE_BYTES, "8MiB", 64 << 10, UINT64_C(1) << 32,
     "The pinned host memory through which GPU buffers are copied. It is allocated on first use."},
    {NAME(cuda_ipc), VALUE_SWITCH, "on", 0, 1,
     "On one host, copy straight between GPU buffers, where the driver allows it."},
    {NAME(registration_cache), VALUE_BYTES, "1GiB", 0, UINT64_C(1) << 40,
     "The most memory that stays registered with an RDMA card for later sends. 0: no cache."},
    {NAME(tcp_lend), VALUE_SWITCH, "on", 0, 1,
     "On an unencrypted link, send large buffers without copying them."},
    {NAME(tcp_congestion), VALUE_TEXT, "", 0, 0,
     "TCP's congestion control, such as cubic. Empty: the system's default."},
    {NAME(shm_directory), VALUE_TEXT, "", 0, 0,
     "Reach local peers by a socket in this directory, for containers that share only a volume."},
    {NAME(shm_single_copy), VALUE_SWITCH, "on", 0, 1,
     "Copy large messages straight between processes, where the kernel allows it."},
    {NAME(verbs_device), VALUE_TEXT, "", 0, 0,
     "Use only these RDMA devices: names and globs, separated by commas."},
    {NAME(verbs_port), VALUE_COUNT, "", 1, 255, "Use only this port of an RDMA device."},
    {NAME(verbs_gid_index), VALUE_COUNT, "", 0, 255,
     "The index of the port's GID to use. Empty: choose it by IP address."},
    {NAME(verbs_pkey), VALUE_COUNT, "", 1, 65535,
     "The InfiniBand partition key, such as 0x8001. Empty: the first with full membership."},
    {NAME(verbs_traffic_class), VALUE_COUNT, "", 0, 255,
     "The traffic class of RoCE packets, such as 106. Empty: the port's default."},
    {NAME(verbs_service_level), VALUE_COUNT, "", 0, 15,
     "The service level, which on RoCE is the VLAN priority. Empty: the port's default."},
    {NAME(ofi_provider), VALUE_TEXT, "", 0, 0,
     "The libfabric provider, such as verbs;ofi_rxm. Empty: efa, if there is such a card."},
    {NAME(ofi_fabric), VALUE_TEXT, "", 0, 0,
     "The libfabric fabric, such as efa or efa-direct. Empty: the best."},
    {NAME(ofi_device), VALUE_TEXT, "", 0, 0,
     "Use only these libfabric domains: names and globs, separated by commas."},
    {NAME(log), VALUE_LEVEL, "warn", 0, 3, "What is logged: off, warn, info or debug."},
};
_Static_assert(COUNT_OF(table) <= SETTINGS_MAX, "settings.given has a place for each row");

struct module_setting {
    struct module_setting *next;
    struct given given;
    bool asked;
    char name[];
};

static bool is_named(const char *known, const char *name, size_t length)
{
    return strlen(known) == length && strncasecmp(known, name, length) == 0;
}

static const struct setting *find(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (is_named(table[i].name, name, length))
            return &table[i];
    return NULL;
}

/* A misspelt name may be long, but has only letters and underscores. */
static struct phrase quoted_setting(const char *name, size_t length)
{
    const struct phrase typed = phrase_of("%.*s", (int)MIN(length, sizeof typed), name);
    return strspn(name, ASCII_LOWER ASCII_UPPER "_") >= length && strchr(typed.text, '_')
               ? quoted(typed.text)
               : quoted_word(typed.text);
}

static int fail_unknown(const char *name, size_t length, const char *where)
{
    char names[1024];
    struct text text = text_in(names, sizeof names);
    for (size_t i = 0; i < COUNT_OF(table); i++)
        text_add(&text, "%s%s", i ? ", " : "", table[i].name);
    return FAIL(WEFT_ERR_SETTING,
                "unknown setting %s%s. Correct or remove it; the settings are %s.",
                quoted_setting(name, length).text, where, names);
}

/* ---- Modules' own settings, which the table cannot know ---- */

static bool is_for_module(const char *name, size_t length)
{
    static const char prefix[] = "module_";
    size_t plain = 0;
    while (plain < length && (isalnum((unsigned char)name[plain]) || name[plain] == '_'))
        plain++;
    return plain == length && length > strlen(prefix) &&
           strncasecmp(name, prefix, strlen(prefix)) == 0;
}

static struct module_setting *find_for_module(const struct settings *settings, const char *name,
                                              size_t length)
{
    struct module_setting *at = settings->for_modules;
    while (at && !is_named(at->name, name, length))
        at = at->next;
    return at;
}

/* NULL without memory. */
static struct given *add_for_module(struct settings *settings, const char *name, size_t length)
{
    struct module_setting *setting = find_for_module(settings, name, length);
    if (setting)
        return &setting->given;
    setting = calloc(1, sizeof *setting + length + 1);
    if (!setting)
        return NULL;
    for (size_t i = 0; i < length; i++)
        setting->name[i] = (char)tolower((unsigned char)name[i]);
    setting->next = settings->for_modules;
    settings->for_modules = setting;
    return &setting->given;
}

const char *settings_ask(struct settings *settings, const char *name)
{
    struct module_setting *const setting = find_for_module(settings, name, strlen(name));
    if (!setting)
        return settings_text(settings, name);
    setting->asked = true;
    return setting->given.text;
}

int settings_check_asked(const struct settings *settings)
{
    for (const struct module_setting *at = settings->for_modules; at; at = at->next)
        if (!at->asked)
            return FAIL(WEFT_ERR_SETTING,
                        "unknown setting %s%s: no module in providers=%s has it. Correct or remove "
                        "it.",
                        quoted(at->name).text,
                        at->given.source == SOURCE_ENVIRONMENT ? " in the environment" : "",
                        quoted(settings->providers).text);
    return WEFT_OK;
}

/* ---- Reading ---- */

/* Takes over `text`. It and `given` are NULL where memory ran out. */
static int give(struct given *given, char *text, enum setting_source source)
{
    if (!given || !text) {
        free(text);
        return FAIL_MEMORY();
    }
    free(given->text);
    *given = (struct given){text, source};
    return WEFT_OK;
}

static int assign(struct settings *settings, const struct setting *row, const char *value,
                  size_t length, enum setting_source source)
{
    if (row->type != VALUE_SECRET)
        trim_spaces(&value, &length);
    return give(&settings->given[row - table],
                length ? strndup(value, length) : strdup(row->preset), source);
}

static bool is_known(const char *name, size_t length)
{
    return find(name, length) || is_for_module(name, length);
}

static int assign_known(struct settings *settings, const char *name, size_t name_length,
                        const char *value, size_t length, enum setting_source source)
{
    const struct setting *const row = find(name, name_length);
    if (row)
        return assign(settings, row, value, length, source);
    trim_spaces(&value, &length);
    return give(add_for_module(settings, name, name_length), strndup(value, length), source);
}

static int convert(struct settings *settings, const struct setting *row)
{
    const char *const given = settings->given[row - table].text;
    char advice[256], variable[64];
    struct text text = text_in(advice, sizeof advice);
    if (value_parse(row->type, given, row->least, row->most, (char *)settings + row->offset, &text))
        return WEFT_OK;
    text = text_in(variable, sizeof variable);
    if (settings->given[row - table].source == SOURCE_ENVIRONMENT) {
        text_add(&text, " (from WEFT_");
        for (const char *letter = row->name; *letter; letter++)
            text_add(&text, "%c", toupper(*letter));
        text_add(&text, ")");
    }
    if (row->type == VALUE_SECRET)
        return FAIL(WEFT_ERR_SETTING, "the %s%s %s.", row->name, variable, advice);
    return FAIL(WEFT_ERR_SETTING, "%s=%s%s %s.", row->name, quoted_word(given).text, variable,
                advice);
}

static int convert_all(struct settings *settings)
{
    int status = WEFT_OK;
    for (size_t i = 0; i < COUNT_OF(table) && status == WEFT_OK; i++)
        status = convert(settings, &table[i]);
    return status;
}

/* WEFT_ variables that are not settings. Kubernetes makes some for a Service named weft-..., and
 * environment modules and Dockerfiles use the others to say where a package is installed. */
static bool is_foreign(const char *variable)
{
    static const char *const marks[] = {
        "_SERVICE_HOST=", "_SERVICE_PORT",    "_TCP_PROTO=", "_TCP_PORT=",    "_TCP_ADDR=",
        "_UDP_",          "=tcp://",          "=udp://",     "WEFT_ROOT",     "WEFT_HOME=",
        "WEFT_PREFIX=",   "WEFT_PATH=",       "WEFT_DIR=",   "WEFT_VERSION",  "WEFT_BIN",
        "WEFT_INC=",      "WEFT_INCLUDE_DIR", "WEFT_LIB=",   "WEFT_LIB_DIR=", "WEFT_LIBRAR"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(variable, marks[i]))
            return true;
    return false;
}

static int read_environment(struct settings *settings)
{
    static const char prefix[] = "WEFT_";
    int status = WEFT_OK;
    for (char **variable = environ; variable && *variable && status == WEFT_OK; variable++) {
        const char *const equals = strchr(*variable, '=');
        if (strncmp(*variable, prefix, strlen(prefix)) != 0 || !equals || !equals[1])
            continue;
        const char *const name = *variable + strlen(prefix);
        const size_t length = (size_t)(equals - name);
        if (is_known(name, length))
            status = assign_known(settings, name, length, equals + 1, strlen(equals + 1),
                                  SOURCE_ENVIRONMENT);
        else if (!is_foreign(*variable))
            status = fail_unknown(*variable, (size_t)(equals - *variable), " in the environment");
    }
    return status;
}

static const char *skip_spaces(const char *at)
{
    return at + strspn(at, SPACES);
}

/* If `at` reads NAME=, returns the length of the name. */
static size_t name_at(const char *at)
{
    const size_t length = strcspn(at, SPACES "=");
    return *skip_spaces(at + length) == '=' ? length : 0;
}

/* A value may hold spaces, as in "eth0, eth1", so it runs up to the next NAME=. */
static const char *end_of_value(const char *at)
{
    for (;;) {
        at += strcspn(at, SPACES);
        const char *const next = skip_spaces(at);
        if (!*next || name_at(next))
            return at;
        at = next;
    }
}

/* Quotes only one word, because the key may follow it. That word may also begin a passphrase. */
static int fail_unreadable(const char *at)
{
    const size_t length = 1 + strcspn(at + 1, SPACES ",;:");
    const bool safe = find(at, length) || end_of_value(at) - at < KEY_LENGTH_MIN;
    return FAIL(WEFT_ERR_SETTING,
                "cannot read the settings at %s. Write NAME=VALUE, with spaces between them.",
                quoted(safe ? phrase_of("%.*s", (int)length, at).text : HIDDEN_TEXT).text);
}

/* Detects "log=info,key=...", which would lose the key, and show it in an error about `log`.
 * A key may hold "=", as base64 does, and a list may end in a comma. */
static bool runs_into_another(const char *value, const char *end, bool secret)
{
    static const char gaps[] = SPACES ",;";
    if (!secret && memchr(value, '=', (size_t)(end - value)))
        return true;
    for (const char *at = value; at < end; at += strcspn(at, gaps)) {
        at += strspn(at, gaps);
        const size_t length = strcspn(at, SPACES ",;:=");
        if (secret ? *skip_spaces(at + length) == '=' && is_known(at, length)
                   : at < end && is_named("key", at, length))
            return true;
    }
    return false;
}

/* Detects "key = q83vEjRWeJCrze8SNFZ4kA==", where base64's padding makes the key read as a name. */
static bool is_padded_key(const char *name, size_t length)
{
    return length + 2 >= KEY_LENGTH_MIN && !memchr(name, '_', length) && name[length] == '=' &&
           strchr(SPACES "=,;", name[length + 1]);
}

static int read_one(struct settings *settings, const char **cursor)
{
    const char *const name = *cursor;
    const size_t length = name_at(name);
    if (!length)
        return fail_unreadable(name);
    if (!is_known(name, length)) {
        if (is_padded_key(name, length))
            return FAIL(WEFT_ERR_SETTING, "a long word that ends in \"=\" is no setting, and is "
                                          "not shown as it may be the key. Write key='VALUE'.");
        return fail_unknown(name, length, "");
    }

    const char *const after = strchr(name, '=') + 1;
    const char *value = skip_spaces(after), *end;
    if (*value == '"' || *value == '\'') {
        end = strchr(value + 1, *value);
        if (!end)
            return FAIL(WEFT_ERR_SETTING, "the value of %.*s lacks its closing quote.", (int)length,
                        name);
        value++;
        *cursor = end + 1;
    } else {
        *cursor = end = end_of_value(after);
        value = MIN(value, end);
        if (runs_into_another(value, end, is_named("key", name, length)))
            return FAIL(WEFT_ERR_SETTING,
                        "the value of %.*s seems to run into another setting. Write NAME=VALUE, "
                        "with only spaces between them, or put the value in quotes.",
                        (int)length, name);
    }
    return assign_known(settings, name, length, value, (size_t)(end - value), SOURCE_STRING);
}

int settings_read(struct settings *settings, const char *string)
{
    *settings = (struct settings){0};
    int status = WEFT_OK;
    for (size_t i = 0; i < COUNT_OF(table) && status == WEFT_OK; i++)
        status = assign(settings, &table[i], "", 0, SOURCE_DEFAULT);
    /* A set-user-ID program's environment is its caller's. This is what secure_getenv() tests. */
    if (status == WEFT_OK && !getauxval(AT_SECURE))
        status = read_environment(settings);
    while (status == WEFT_OK && string && *(string = skip_spaces(string)))
        status = read_one(settings, &string);
    if (status == WEFT_OK)
        status = convert_all(settings);
    /* An eager message is not announced, so it could not be refused. */
    settings->eager_limit = MIN(settings->eager_limit, settings->max_active);
    return status == WEFT_OK ? launcher_apply(settings) : status;
}

int settings_copy(struct settings *to, const struct settings *from)
{
    *to = (struct settings){0};
    int status = WEFT_OK;
    for (size_t i = 0; i < COUNT_OF(table) && status == WEFT_OK; i++)
        status = assign(to, &table[i], from->given[i].text, strlen(from->given[i].text),
                        from->given[i].source);
    return status == WEFT_OK ? convert_all(to) : status;
}

int settings_set(struct settings *settings, const char *name, const char *value)
{
    const struct setting *const row = find(name, strlen(name));
    if (!row)
        return fail_unknown(name, strlen(name), "");
    const int status = assign(settings, row, value, strlen(value), SOURCE_LAUNCHER);
    return status == WEFT_OK ? convert(settings, row) : status;
}

enum setting_source settings_source(const struct settings *settings, const char *name)
{
    const struct setting *const row = find(name, strlen(name));
    return row ? settings->given[row - table].source : SOURCE_DEFAULT;
}

void settings_destroy(struct settings *settings)
{
    for (size_t i = 0; i < COUNT_OF(table); i++)
        free(settings->given[i].text);
    while (settings->for_modules) {
        struct module_setting *const setting = settings->for_modules;
        settings->for_modules = setting->next;
        free(setting->given.text);
        free(setting);
    }
}

const char *settings_text(const struct settings *settings, const char *name)
{
    const struct setting *const row = find(name, strlen(name));
    return row ? settings->given[row - table].text : "";
}

uint64_t settings_number(const struct settings *settings, const char *name)
{
    const struct setting *const row = find(name, strlen(name));
    uint64_t number = UNSET;
    if (row && value_is_number(row->type))
        memcpy(&number, (const char *)settings + row->offset, sizeof number);
    return number;
}

/* A key may have been given to the wrong setting, but not to `providers`, which have all opened. */
static void describe_one(const char *name, const struct given *given, bool secret,
                         struct text *text)
{
    static const char *const sources[] = {"default", "environment", "weft_open", "launcher"};
    char shown[ERROR_TEXT_MAX];
    copy_hiding_random(shown, sizeof shown, secret && *given->text ? HIDDEN_TEXT : given->text);
    text_add(text, "setting %s=", name);
    for (const char *at = strcmp(name, "providers") == 0 ? given->text : shown; *at; at++)
        text_add(text, "%c", iscntrl((unsigned char)*at) ? ' ' : *at);
    text_add(text, " (%s)\n", sources[given->source]);
}

void settings_describe(const struct settings *settings, struct text *text)
{
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (settings)
            describe_one(table[i].name, &settings->given[i], table[i].type == VALUE_SECRET, text);
        else
            text_add(text, "%s\t%s\t%s\n", table[i].name, table[i].preset, table[i].help);
    for (const struct module_setting *at = settings ? settings->for_modules : NULL; at;
         at = at->next)
        describe_one(at->name, &at->given, false, text);
}
