/* Which providers an endpoint has: those that the setting demands, or else those whose hardware is
 * present. Loading an RDMA library is costly, so a module stays on disk unless it is wanted. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>

#include "path/path.h"

extern const struct weft_provider weft_self_provider, weft_shm_provider, weft_tcp_provider,
    weft_relay_provider;

/* Of the places, one is for self and one may be needed for tcp to set links up. */
enum { DEMANDED_MAX = PROVIDERS_MAX - 2, NAME_LENGTH_MAX = 15 };

static bool starts_with(const char *folder, const char *file, const char *start)
{
    char name[PATH_MAX], line[16] = "";
    struct text text = text_in(name, sizeof name);
    text_add(&text, "%s/%s", folder, file);
    FILE *const stream = fopen(name, "re");
    const bool read = stream && fgets(line, sizeof line, stream);
    if (stream)
        fclose(stream);
    return read && strncmp(line, start, strlen(start)) == 0;
}

static bool is_efa(const char *device)
{
    return starts_with(device, "vendor", "0x1d0f") && starts_with(device, "device", "0xefa");
}

/* EFA is an RDMA device too, but has no reliable connections. */
static bool is_not_efa(const char *rdma_device)
{
    return !starts_with(rdma_device, "device/device", "0xefa");
}

static bool any_device(const char *pattern, bool (*fits)(const char *))
{
    glob_t devices;
    bool found = false;
    if (glob(pattern, GLOB_NOSORT, NULL, &devices) != 0)
        return false;
    for (size_t i = 0; i < devices.gl_pathc && !found; i++)
        found = fits(devices.gl_pathv[i]);
    globfree(&devices);
    return found;
}

static const char *why_not_verbs(const struct settings *settings)
{
    return *settings->verbs_device || any_device("/sys/class/infiniband/*", is_not_efa)
               ? NULL
               : "this host has no InfiniBand or RoCE device";
}

static const char *why_not_ofi(const struct settings *settings)
{
    return *settings->ofi_provider || any_device("/sys/bus/pci/devices/*", is_efa)
               ? NULL
               : "this host has no EFA card, and ofi_provider is not set";
}

/* The best first. Those without a table are modules. */
static const struct entry {
    const char *name;
    const struct weft_provider *calls;
    const char *(*why_not)(const struct settings *settings);
} catalogue[] = {
    {"shm", &weft_shm_provider, NULL},     {"ofi", NULL, why_not_ofi},
    {"verbs", NULL, why_not_verbs},        {"tcp", &weft_tcp_provider, NULL},
    {"relay", &weft_relay_provider, NULL},
};

static bool is_complete(const struct weft_provider *calls)
{
    if (!calls || calls->struct_size < offsetof(struct weft_provider, forked) || !calls->name ||
        strlen(calls->name) > NAME_LENGTH_MAX || !calls->open || !calls->close ||
        !calls->disconnect || !calls->send || !calls->progress || !calls->descriptor)
        return false;
    if (calls->reach == WEFT_BY_OFFER)
        return calls->offer && calls->answer && calls->confirm;
    return calls->reach >= WEFT_BY_IP && calls->reach <= WEFT_BY_GATEWAY && calls->listen &&
           calls->connect;
}

void module_locate(const char *name, struct text *file)
{
    Dl_info library = {.dli_fname = ""};
    dladdr(catalogue, &library);
    const char *const slash = strstr(library.dli_fname, "/libweft.so");
    if (strchr(name, '/'))
        text_add(file, "%s", name);
    else
        text_add(file, "%.*slibweft-%s.so", slash ? (int)(slash + 1 - library.dli_fname) : 0,
                 library.dli_fname, name);
}

/* It stays loaded: the libraries behind it leave threads and exit handlers. */
static int open_module(struct path *path, struct provider *provider, const char *name)
{
    char file[PATH_MAX];
    struct text text = text_in(file, sizeof file);
    module_locate(name, &text);
    void *const module = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const struct weft_provider *const calls = module ? dlsym(module, "weft_provider") : NULL;
    int status = WEFT_ERR_UNSUPPORTED;
    text = text_in(provider->why, sizeof provider->why);
    if (!module)
        text_add(&text,
                 "its module cannot be loaded: %s. Install it and the libraries that it needs.",
                 dlerror());
    else if (!is_complete(calls))
        text_add(&text,
                 "it exports no whole weft_provider table. That needs a name of at most %d "
                 "characters, and every call that is not optional.",
                 NAME_LENGTH_MAX);
    else
        status = provider_open(path, provider, calls);
    if (status == WEFT_OK)
        provider->module = module;
    else if (module)
        dlclose(module);
    return status;
}

/* Some of libfabric's own dependencies install signal handlers as they are loaded. */
static int open_module_as_guest(struct path *path, struct provider *provider, const char *name)
{
    static const int signals[] = {SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM};
    struct sigaction before[COUNT_OF(signals)];
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    const int status = open_module(path, provider, name);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &before[i], NULL);
    return status;
}

/* The caller has checked that there is a place for it. On failure that place holds why. */
static int add(struct path *path, const char *name, const struct weft_provider *calls, bool carries)
{
    struct provider *const provider = &path->providers[path->provider_count];
    const int status =
        calls ? provider_open(path, provider, calls) : open_module_as_guest(path, provider, name);
    if (status != WEFT_OK)
        return status;
    path->provider_count++;
    provider->carries = carries;
    if (calls == &weft_self_provider)
        path->loopback = provider;
    else if (provider->calls.reach == WEFT_BY_GUID && !path->near)
        path->near = provider;
    else if (provider->calls.reach == WEFT_BY_IP && !path->dialler)
        path->dialler = provider;
    else if (provider->calls.reach == WEFT_BY_GATEWAY && !path->relay)
        path->relay = provider;
    return WEFT_OK;
}

static const char *last_why(const struct path *path)
{
    return path->providers[path->provider_count].why;
}

static void note_absent(struct path *path, const char *name, const char *why)
{
    struct text text = {path->absent, sizeof path->absent, strlen(path->absent)};
    text_add(&text, "%s: %s\n", name, why);
}

static int add_if_present(struct path *path, const struct entry *entry)
{
    if (entry->calls == &weft_relay_provider && !*path->base->settings.gateway)
        return WEFT_OK;
    const char *const why = entry->why_not ? entry->why_not(&path->base->settings) : NULL;
    const int status = why ? WEFT_ERR_NOT_FOUND : add(path, entry->name, entry->calls, true);
    if (status == WEFT_OK)
        return WEFT_OK;
    if (status == WEFT_ERR_SETTING || entry->calls == &weft_tcp_provider)
        return FAIL(status, "%s", last_why(path));
    if (status != WEFT_ERR_NOT_FOUND)
        LOG(path->base, WARN, "the provider %s is not used: %s", entry->name, last_why(path));
    note_absent(path, entry->name, why ? why : last_why(path));
    return WEFT_OK;
}

static int add_demanded(struct path *path, const char *name)
{
    const char *const list = path->base->settings.providers;
    const struct entry *entry = catalogue, *const end = catalogue + COUNT_OF(catalogue);
    while (entry < end && strcasecmp(entry->name, name) != 0)
        entry++;
    if (entry == end && !strchr(name, '/'))
        return FAIL(WEFT_ERR_SETTING,
                    "providers=%s has %s, which is not a provider. Write some of shm, verbs, ofi, "
                    "tcp and relay, or the path of a module.",
                    quoted(list).text, quoted(name).text);
    if (path->provider_count > DEMANDED_MAX)
        return FAIL(WEFT_ERR_SETTING, "providers=%s has %s, which is one too many: the most is %d.",
                    quoted(list).text, quoted(name).text, DEMANDED_MAX);
    for (size_t i = 0; entry < end && i < path->provider_count; i++)
        if (strcmp(path->providers[i].calls.name, entry->name) == 0)
            return WEFT_OK;
    const int status =
        entry < end ? add(path, entry->name, entry->calls, true) : add(path, name, NULL, true);
    if (status == WEFT_OK)
        return WEFT_OK;
    if (status == WEFT_ERR_SETTING)
        return FAIL(status, "%s", last_why(path));
    return FAIL(status == WEFT_ERR_MEMORY || status == WEFT_ERR_SYSTEM ? status : WEFT_ERR_SETTING,
                "providers=%s cannot be met, for want of %s: %s", quoted(list).text,
                quoted(name).text, last_why(path));
}

int providers_open(struct path *path)
{
    const char *list = path->base->settings.providers;
    char name[PATH_MAX];
    int status = add(path, "self", &weft_self_provider, false) == WEFT_OK ? WEFT_OK : FAIL_MEMORY();
    while (status == WEFT_OK && next_item(&list, name, sizeof name))
        status = add_demanded(path, name);
    if (status == WEFT_OK && strchr(path->base->settings.providers, '/'))
        status = settings_check_asked(&path->base->settings);
    const bool demanded = path->provider_count > 1;
    for (size_t i = 0; i < COUNT_OF(catalogue) && status == WEFT_OK && !demanded; i++)
        status = add_if_present(path, &catalogue[i]);
    /* The setting restricts data, not the offers and refusals that come before it. */
    if (status == WEFT_OK && !path->dialler) {
        status = add(path, "tcp", &weft_tcp_provider, false);
        if (status != WEFT_OK)
            error_set("%s", last_why(path));
    }
    return status;
}

void providers_name(const struct path *path, char names[PROVIDER_NAMES_SIZE])
{
    struct text text = text_in(names, PROVIDER_NAMES_SIZE);
    for (size_t i = 0; i < path->provider_count; i++)
        if (path->providers[i].carries)
            text_add(&text, "%s%s", text.length ? "," : "", path->providers[i].calls.name);
}

uint32_t providers_in_common(const struct path *path, const char *names)
{
    uint32_t common = 0;
    char name[PROVIDER_NAMES_SIZE];
    while (next_item(&names, name, sizeof name))
        for (size_t i = 0; i < path->provider_count; i++)
            if (path->providers[i].carries && strcmp(path->providers[i].calls.name, name) == 0)
                common |= provider_bit(&path->providers[i]);
    return common;
}

static void add_absent(const struct path *path, const char *before, const char *after,
                       struct text *text)
{
    for (const char *line = path->absent; *line; line += strspn(line, "\n")) {
        const size_t length = strcspn(line, "\n");
        text_add(text, "%s%.*s%s", *after || text->length ? before : "", (int)length, line, after);
        line += length;
    }
}

void providers_passed_over(const struct path *path, const struct provider *chosen, uint32_t common,
                           const char *trial_failure, struct text *text)
{
    if (trial_failure)
        text_add(text, "%s", trial_failure);
    for (const struct provider *better = path->providers; better < chosen; better++) {
        const bool shared = common & provider_bit(better);
        if (better->carries && (!shared || better->calls.reach != WEFT_BY_OFFER))
            text_add(text, "%s%s: %s", text->length ? "; " : "", better->calls.name,
                     !shared                   ? "the peer lacks it, or may not use it"
                     : better == path->dialler ? "neither side has been able to dial the other"
                                               : "the peer is on another host, runs as another "
                                                 "user, or one end has too many local links");
    }
    const bool last = chosen == path->dialler || chosen == path->relay;
    if (last && *path->base->settings.providers)
        text_add(text, "%sothers: not in the setting providers", text->length ? "; " : "");
    else if (last)
        add_absent(path, "; ", "", text);
}

void providers_describe(const struct path *path, struct text *text)
{
    for (const struct provider *at = path->providers; at < path->providers + path->provider_count;
         at++)
        if (at != path->loopback)
            text_add(text, "provider %s: %s\n", at->calls.name,
                     at->carries ? "in use" : "only sets links up");
    add_absent(path, "provider ", "\n", text);
}
