/* Which providers an endpoint has: those that the setting demands, or else those whose hardware is
 * present. Loading an RDMA library is costly, so a module stays on disk unless it is wanted. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "link/private.h"

extern const struct weft_provider weft_self_provider, weft_shm_provider, weft_tcp_provider,
    weft_relay_provider;

/* One slot is for self, and one may be needed for tcp to set links up. */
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

static const char plain_rdma[] = "encryption=all rules it out, since RDMA cannot be encrypted";

static const char *why_not_verbs(const struct settings *settings)
{
    if (!*settings->verbs_device && !any_device("/sys/class/infiniband/*", is_not_efa))
        return "this host has no InfiniBand or RoCE device";
    return settings->encryption == ENCRYPTION_ALL ? plain_rdma : NULL;
}

static const char *why_not_ofi(const struct settings *settings)
{
    if (!*settings->ofi_provider && !any_device("/sys/bus/pci/devices/*", is_efa))
        return "this host has no EFA card, and ofi_provider is not set";
    return settings->encryption == ENCRYPTION_ALL ? plain_rdma : NULL;
}

/* The best first. Those without a table are modules. */
static const struct entry {
    const char *name;
    const struct weft_provider *calls;
    const char *(*why_not)(const struct settings *settings);
} known_providers[] = {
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
    if (calls->struct_size >= offsetof(struct weft_provider, authenticated) && calls->inject &&
        calls->copy && !calls->cancel)
        return false;
    if (calls->struct_size >= sizeof *calls && !calls->watch != !calls->is_idle)
        return false;
    if (calls->reach == WEFT_BY_OFFER)
        return calls->offer && calls->answer && calls->confirm;
    return calls->reach >= WEFT_BY_IP && calls->reach <= WEFT_BY_GATEWAY && calls->listen &&
           calls->connect;
}

void module_locate(const char *name, struct text *file)
{
    Dl_info library = {.dli_fname = ""};
    dladdr(known_providers, &library);
    const char *const slash = strstr(library.dli_fname, "/libweft.so");
    if (strchr(name, '/'))
        text_add(file, "%s", name);
    else
        text_add(file, "%.*slibweft-%s.so", slash ? (int)(slash + 1 - library.dli_fname) : 0,
                 library.dli_fname, name);
}

/* A module stays loaded: the libraries behind it leave threads and exit handlers. */
static int open_module(struct providers *providers, struct provider *provider, const char *name)
{
    char file[PATH_MAX];
    struct text text = text_in(file, sizeof file);
    if (getauxval(AT_SECURE) && strcmp(name, "ofi") == 0) {
        snprintf(
            provider->why, sizeof provider->why,
            "this program is set-user-ID, and libfabric loads code that the environment names");
        return WEFT_ERR_UNSUPPORTED;
    }
    module_locate(name, &text);
    void *const module = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    const struct weft_provider *const calls = module ? dlsym(module, "weft_provider") : NULL;
    int status = WEFT_ERR_UNSUPPORTED;
    text = text_in(provider->why, sizeof provider->why);
    if (!module)
        text_add(&text,
                 "its module cannot be loaded: %s. Install it and the libraries that it needs; "
                 "`./dev install PREFIX` in weft's source does so for weft's own.",
                 reads_as_names(name, "") || access(file, F_OK) == 0 ? shown_text(dlerror()).text
                                                                     : "no such file");
    else if (!is_complete(calls))
        text_add(&text,
                 "it exports no whole weft_provider table. That needs a name of at most %d "
                 "characters, and every call that is not optional.",
                 NAME_LENGTH_MAX);
    else if (calls->reach == WEFT_BY_OFFER &&
             providers->base->settings.encryption == ENCRYPTION_ALL)
        text_add(&text, "%s.", plain_rdma);
    else
        status = provider_open(providers, provider, calls);
    if (status == WEFT_OK)
        provider->module = module;
    else if (module)
        dlclose(module);
    return status;
}

/* Some of libfabric's own dependencies install signal handlers as they are loaded. */
static int open_module_keeping_signals(struct providers *providers, struct provider *provider,
                                       const char *name)
{
    static const int signals[] = {SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM};
    struct sigaction before[COUNT_OF(signals)];
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], NULL, &before[i]);
    const int status = open_module(providers, provider, name);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &before[i], NULL);
    return status;
}

/* The caller has checked that a slot is free. On failure, last_why() reads that slot. */
static int add(struct providers *providers, const char *name, const struct weft_provider *calls,
               bool carries)
{
    struct provider *const provider = &providers->list[providers->count];
    const int status = calls ? provider_open(providers, provider, calls)
                             : open_module_keeping_signals(providers, provider, name);
    if (status != WEFT_OK)
        return status;
    if (calls == &weft_shm_provider)
        yama_admit_job(providers->base);
    providers->count++;
    provider->carries = carries;
    return WEFT_OK;
}

static const char *last_why(const struct providers *providers)
{
    return providers->list[providers->count].why;
}

static int add_if_present(struct providers *providers, const struct entry *entry)
{
    if (entry->calls == &weft_relay_provider && !*providers->base->settings.gateway)
        return WEFT_OK;
    const char *const why = entry->why_not ? entry->why_not(&providers->base->settings) : NULL;
    const int status = why ? WEFT_ERR_NOT_FOUND : add(providers, entry->name, entry->calls, true);
    if (status == WEFT_OK)
        return WEFT_OK;
    if (status == WEFT_ERR_SETTING || entry->calls == &weft_tcp_provider)
        return FAIL(status, "%s", last_why(providers));
    if (status != WEFT_ERR_NOT_FOUND)
        LOG(providers->base, WARN, "the provider %s is not used: %s", entry->name,
            last_why(providers));
    struct text absent = {providers->absent, sizeof providers->absent, strlen(providers->absent)};
    text_add(&absent, "%s: %s\n", entry->name, why ? why : last_why(providers));
    return WEFT_OK;
}

static int add_demanded(struct providers *providers, const char *name)
{
    const char *const list = providers->base->settings.providers;
    const struct entry *const end = known_providers + COUNT_OF(known_providers);
    const struct entry *entry = known_providers;
    while (entry < end && strcasecmp(entry->name, name) != 0)
        entry++;
    if (entry == end && !strchr(name, '/'))
        return FAIL(WEFT_ERR_SETTING,
                    "providers=%s has %s, which is not a provider. Write some of shm, verbs, ofi, "
                    "tcp and relay, or the path of a module.",
                    quoted_name(list).text, quoted_word(name).text);
    if (providers->count > DEMANDED_MAX)
        return FAIL(WEFT_ERR_SETTING, "providers=%s has %s, which is one too many: the most is %d.",
                    quoted_name(list).text, quoted(name).text, DEMANDED_MAX);
    for (size_t i = 0; entry < end && i < providers->count; i++)
        if (strcmp(providers->list[i].calls.name, entry->name) == 0)
            return WEFT_OK;
    const int status = entry < end ? add(providers, entry->name, entry->calls, true)
                                   : add(providers, name, NULL, true);
    if (status == WEFT_OK)
        return WEFT_OK;
    if (status == WEFT_ERR_SETTING)
        return FAIL(status, "%s", last_why(providers));
    return FAIL(status == WEFT_ERR_MEMORY || status == WEFT_ERR_SYSTEM ? status : WEFT_ERR_SETTING,
                "providers=%s cannot be met, for want of %s: %s", quoted_name(list).text,
                quoted_name(name).text, last_why(providers));
}

static int add_all(struct providers *providers)
{
    const char *list = providers->base->settings.providers;
    char name[PATH_MAX];
    int status =
        add(providers, "self", &weft_self_provider, false) == WEFT_OK ? WEFT_OK : FAIL_MEMORY();
    while (status == WEFT_OK && next_item(&list, name, sizeof name))
        status = add_demanded(providers, name);
    if (status == WEFT_OK && strchr(providers->base->settings.providers, '/'))
        status = settings_check_asked(&providers->base->settings);
    const bool demanded = providers->count > 1;
    for (size_t i = 0; i < COUNT_OF(known_providers) && status == WEFT_OK && !demanded; i++)
        status = add_if_present(providers, &known_providers[i]);
    /* The setting restricts data, not the offers and refusals that come before it. */
    if (status != WEFT_OK || providers_by_reach(providers, WEFT_BY_IP))
        return status;
    status = add(providers, "tcp", &weft_tcp_provider, false);
    return status == WEFT_OK ? WEFT_OK : FAIL(status, "%s", last_why(providers));
}

int providers_open(struct base *base, const struct guid *guid, const struct provider_events *events,
                   void *owner, struct providers **opened)
{
    struct providers *const providers = *opened = pool_allocate(&base->pool, sizeof *providers);
    if (!providers)
        return FAIL_MEMORY();
    *providers = (struct providers){base, events, owner, *guid};
    providers_init(providers);
    const int status = encryption_open(providers);
    return status == WEFT_OK ? add_all(providers) : status;
}

void providers_close(struct providers *providers)
{
    if (!providers)
        return;
    links_reap(providers);
    while (providers->count > 0) {
        struct provider *const provider = &providers->list[--providers->count];
        provider->calls.close(provider->self);
        if (provider->module)
            dlclose(provider->module);
    }
    encryption_close(providers);
    pool_release(&providers->base->pool, providers, sizeof *providers);
}

struct provider *providers_self(struct providers *providers)
{
    return &providers->list[0];
}

struct provider *providers_at(struct providers *providers, uint32_t index)
{
    return index + 1 < providers->count ? &providers->list[index + 1] : NULL;
}

struct provider *providers_by_reach(struct providers *providers, enum weft_reach reach)
{
    for (uint32_t i = 1; i < providers->count; i++)
        if (providers->list[i].calls.reach == reach)
            return &providers->list[i];
    return NULL;
}

void providers_name(const struct providers *providers, char *names, size_t capacity)
{
    struct text text = text_in(names, capacity);
    for (size_t i = 0; i < providers->count; i++)
        if (providers->list[i].carries)
            text_add(&text, "%s%s", text.length ? "," : "", providers->list[i].calls.name);
}

uint32_t providers_in_common(const struct providers *providers, const char *names)
{
    uint32_t common = 0;
    char name[NAME_LENGTH_MAX + 2]; /* a longer name is cut short, and still matches none */
    while (next_item(&names, name, sizeof name))
        for (size_t i = 0; i < providers->count; i++)
            if (providers->list[i].carries && strcmp(providers->list[i].calls.name, name) == 0)
                common |= provider_bit(&providers->list[i]);
    return common;
}

/* Adds each line of `absent`. With no `after`, `before` is a separator, and is left out at first.
 */
static void add_absent(const struct providers *providers, const char *before, const char *after,
                       struct text *text)
{
    for (const char *line = providers->absent; *line; line += strspn(line, "\n")) {
        const size_t length = strcspn(line, "\n");
        text_add(text, "%s%.*s%s", *after || text->length ? before : "", (int)length, line, after);
        line += length;
    }
}

void providers_passed_over(const struct provider *chosen, uint32_t common, struct text *text)
{
    const struct providers *const providers = chosen->all;
    for (const struct provider *better = providers->list; better < chosen; better++) {
        const bool shared = common & provider_bit(better);
        if (better->carries && (!shared || better->calls.reach != WEFT_BY_OFFER))
            text_add(text, "%s%s: %s", text->length ? "; " : "", better->calls.name,
                     !shared ? "the peer lacks it, or may not use it"
                     : better->calls.reach == WEFT_BY_IP
                         ? "neither side can connect to the other"
                         : "the peer is on another host, runs as another "
                           "user, or one end has too many local links");
    }
    const bool last = chosen->calls.reach == WEFT_BY_IP || chosen->calls.reach == WEFT_BY_GATEWAY;
    if (last && *providers->base->settings.providers)
        text_add(text, "%sothers: not in the setting providers", text->length ? "; " : "");
    else if (last)
        add_absent(providers, "; ", "", text);
}

void providers_describe(const struct providers *providers, struct text *text)
{
    for (uint32_t i = 1; i < providers->count; i++)
        text_add(text, "provider %s: %s\n", providers->list[i].calls.name,
                 providers->list[i].carries ? "in use" : "only sets links up");
    add_absent(providers, "provider ", "\n", text);
}
