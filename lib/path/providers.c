/* Opening providers, built in or from modules, and the services that the core gives them. */
#include <dlfcn.h>
#include <limits.h>

#include "path/path.h"

extern const struct weft_provider weft_tcp_provider, weft_self_provider;

static struct provider *provider_of(const struct weft_core *core)
{
    return OWNER(core, struct provider, core);
}

static struct base *base_of(const struct weft_core *core)
{
    return provider_of(core)->path->base;
}

static const char *setting_text(const struct weft_core *core, const char *name)
{
    return settings_text(&base_of(core)->settings, name);
}

static uint64_t setting_number(const struct weft_core *core, const char *name)
{
    return settings_number(&base_of(core)->settings, name);
}

PRINTF(3)
static void provider_log(const struct weft_core *core, enum weft_log_level level,
                         const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_list(base_of(core)->settings.log, level, format, arguments);
    va_end(arguments);
}

PRINTF(3) static int provider_fail(const struct weft_core *core, int status, const char *format, ...)
{
    (void)core;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(format, arguments);
    va_end(arguments);
    return status;
}

static void *allocate(const struct weft_core *core, size_t size)
{
    return pool_allocate(&base_of(core)->pool, size);
}

static void release(const struct weft_core *core, void *memory, size_t size)
{
    pool_release(&base_of(core)->pool, memory, size);
}

static void progress_by(const struct weft_core *core, uint64_t time)
{
    timer_by(&base_of(core)->timers, &provider_of(core)->path->provider_timer, time);
}

/* Timers run after the providers, so one more round is what they asked for. */
static void on_provider_timer(struct timer *timer, uint64_t now)
{
    providers_progress(OWNER(timer, struct path, provider_timer), now);
}

static bool on_accepted(const struct weft_core *core, struct weft_link *handle,
                        const struct weft_route *route)
{
    return admission_accept(provider_of(core), handle, route);
}

static void on_up(struct weft_link *handle)
{
    struct link *const link = handle->core;
    if (link->state == LINK_DIALLING)
        admission_greet(link);
}

static void on_down(struct weft_link *handle, int error)
{
    link_failed(handle->core, error);
}

static int open_provider(struct path *path, const struct weft_provider *calls,
                         struct provider **opened)
{
    struct provider *const provider = &path->providers[path->provider_count];
    *provider = (struct provider){.path = path};
    /* A table from an earlier release is shorter, and lacks only optional calls. */
    memcpy(&provider->calls, calls, MIN(calls->size, sizeof *calls));
    provider->core = (struct weft_core){
        .size = sizeof provider->core,
        .setting_text = setting_text,
        .setting_number = setting_number,
        .log = provider_log,
        .fail = provider_fail,
        .allocate = allocate,
        .release = release,
        .progress_by = progress_by,
        .link_accepted = on_accepted,
        .link_up = on_up,
        .link_down = on_down,
    };
    link_offer_calls(&provider->core);
    const int status = calls->open(&provider->core, &provider->self);
    if (status == WEFT_OK) {
        path->provider_count++;
        *opened = provider;
    }
    return status;
}

static bool is_complete(const struct weft_provider *calls)
{
    return calls && calls->size >= offsetof(struct weft_provider, connect) + sizeof(void *) &&
           calls->name && calls->open && calls->close && calls->listen && calls->connect &&
           calls->disconnect && calls->send && calls->progress && calls->arm && calls->descriptor;
}

static int open_module(struct path *path, const char *file)
{
    void *const module = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!module)
        return FAIL(WEFT_ERR_SETTING, "providers names %s, which cannot be loaded: %s.",
                    quoted(file).text, dlerror());
    const struct weft_provider *const calls = dlsym(module, "weft_provider");
    const int status = is_complete(calls)
                           ? open_provider(path, calls, &path->dialler)
                           : FAIL(WEFT_ERR_SETTING,
                                  "providers names %s, which exports no whole weft_provider table.",
                                  quoted(file).text);
    if (status == WEFT_OK)
        path->dialler->module = module;
    else
        dlclose(module);
    return status;
}

int providers_open(struct path *path)
{
    const char *const wanted = path->base->settings.providers, *list = wanted;
    char name[PATH_MAX], extra[2];
    const bool named = next_item(&list, name, sizeof name), module = strchr(name, '/');
    if (next_item(&list, extra, sizeof extra) || (named && !module && strcasecmp(name, "tcp") != 0))
        return FAIL(WEFT_ERR_SETTING,
                    "providers=%s is not a provider. Write tcp, or the path of one module.",
                    quoted(wanted).text);
    timer_init(&path->base->timers, &path->provider_timer, on_provider_timer);
    const int status = open_provider(path, &weft_self_provider, &path->loopback);
    if (status != WEFT_OK)
        return status;
    return module ? open_module(path, name)
                  : open_provider(path, &weft_tcp_provider, &path->dialler);
}

void providers_close(struct path *path)
{
    while (path->provider_count > 0) {
        struct provider *const provider = &path->providers[--path->provider_count];
        provider->calls.close(provider->self);
        if (provider->module)
            dlclose(provider->module);
    }
}

bool providers_arm(struct path *path)
{
    bool idle = true;
    for (size_t i = 0; i < path->provider_count; i++)
        idle &= path->providers[i].calls.arm(path->providers[i].self);
    return idle;
}

size_t providers_descriptors(const struct path *path, int descriptors[PROVIDERS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < path->provider_count; i++) {
        descriptors[count] = path->providers[i].calls.descriptor(path->providers[i].self);
        count += descriptors[count] >= 0;
    }
    return count;
}

void providers_forked(struct path *path)
{
    for (size_t i = 0; i < path->provider_count; i++)
        if (path->providers[i].calls.forked)
            path->providers[i].calls.forked(path->providers[i].self);
}
