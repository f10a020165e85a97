/* Running providers, and the services that the core gives them. */
#include <dlfcn.h>

#include "path/path.h"

/* Between full polls. The longer is for when descriptors can only report a new peer or a death. */
#define FULL_POLL_INTERVAL (20 * MICROSECOND)
#define MEMORY_FULL_POLL_INTERVAL (200 * MICROSECOND)
enum { BUSY_STREAK = 16 };

static struct provider *provider_of(const struct weft_core *core)
{
    return core->owner;
}

static struct base *base_of(const struct weft_core *core)
{
    return provider_of(core)->path->base;
}

static const char *setting_text(const struct weft_core *core, const char *name)
{
    return settings_ask(&base_of(core)->settings, name);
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

PRINTF(3)
static int provider_fail(const struct weft_core *core, int result, const char *format, ...)
{
    char why[PROVIDER_WHY_SIZE];
    struct text text = text_in(why, sizeof why);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    copy_sentence(provider_of(core)->why, sizeof why, why, strlen(why));
    return result;
}

void provider_explain(struct provider *provider, int error, struct text *text)
{
    if (provider->why[0])
        text_add(text, "%s", provider->why);
    else
        text_add(text, "%s", error ? errno_phrase(error).text : "the peer closed it");
    provider->why[0] = '\0';
}

static void out_of_descriptors(const struct weft_core *core)
{
    budget_exhausted(provider_of(core)->path);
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
    struct path *const path = CONTAINER_OF(timer, struct path, provider_timer);
    path->next_full_poll = 0;
    providers_progress(path, now);
}

void providers_init(struct path *path)
{
    timer_init(&path->provider_timer, on_provider_timer);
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

int provider_open(struct path *path, struct provider *provider, const struct weft_provider *calls)
{
    *provider = (struct provider){.path = path};
    /* A table from an earlier release is shorter, and lacks only optional calls. */
    memcpy(&provider->calls, calls, MIN(calls->struct_size, sizeof *calls));
    provider->core = (struct weft_core){
        .struct_size = sizeof provider->core,
        .owner = provider,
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
        .out_of_descriptors = out_of_descriptors,
    };
    link_offer_calls(&provider->core);
    memcpy(provider->core.guid, path->identity.guid.bytes, GUID_SIZE);
    return calls->open(&provider->core, &provider->self);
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

static bool uses_only_memory(const struct path *path)
{
    for (size_t i = 0; i < path->provider_count; i++)
        if (path->providers[i].links > 0 && path->providers[i].calls.reach != WEFT_BY_GUID)
            return false;
    return path->busy_streak == BUSY_STREAK && path->busiest->calls.reach == WEFT_BY_GUID;
}

/* Polling an idle descriptor costs more than a message through shared memory. So the source that
 * has had all the recent work is polled on every call, and the others only in a full poll. The
 * providers' `now` advances only in a full poll, which tells each when to poll its own idle
 * descriptors. */
bool providers_progress(struct path *path, uint64_t now)
{
    const bool full = providers_full_poll_is_due(path, now);
    if (LIKELY(!full && path->busy_streak == BUSY_STREAK))
        return path->busiest->calls.progress(path->busiest->self, path->last_full_poll);
    if (full)
        path->last_full_poll = MAX(now, path->last_full_poll);
    bool worked = false;
    for (struct provider *at = path->providers; at < path->providers + path->provider_count; at++) {
        if (!at->calls.progress(at->self, path->last_full_poll))
            continue;
        worked = true;
        path->busy_streak = at == path->busiest ? MIN(path->busy_streak + 1, BUSY_STREAK) : 0;
        path->busiest = at;
    }
    path->only_memory = uses_only_memory(path);
    path->next_full_poll =
        path->last_full_poll + (path->only_memory ? MEMORY_FULL_POLL_INTERVAL : FULL_POLL_INTERVAL);
    return worked;
}

bool providers_arm(struct path *path)
{
    bool idle = true;
    path->next_full_poll = 0;
    for (size_t i = 0; i < path->provider_count; i++)
        if (path->providers[i].calls.arm)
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
