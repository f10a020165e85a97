/* Running providers, and the services that the core gives them. */
#include "link/private.h"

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
    return provider_of(core)->all->base;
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
    char why[PROVIDER_WHY_SIZE], shown[PROVIDER_WHY_SIZE];
    struct text text = text_in(why, sizeof why);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    copy_hiding_random(shown, sizeof shown, why); /* a module may quote its settings */
    copy_sentence(provider_of(core)->why, sizeof why, shown, strlen(shown));
    return result;
}

struct explanation provider_explain(struct provider *provider, int error)
{
    struct explanation why;
    struct text text = text_in(why.text, sizeof why.text);
    text_add(&text, "%s",
             *provider->why ? provider->why
             : error        ? errno_phrase(error).text
                            : "the peer closed it");
    provider->why[0] = '\0';
    return why;
}

static void out_of_descriptors(const struct weft_core *core)
{
    const struct providers *const providers = provider_of(core)->all;
    providers->events->out_of_descriptors(providers->owner);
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
    timer_by(&base_of(core)->timers, &provider_of(core)->all->progress_timer, time);
}

/* A provider has asked for a call of `progress` by now. */
static void on_progress_timer(struct timer *timer, uint64_t now)
{
    struct providers *const providers = CONTAINER_OF(timer, struct providers, progress_timer);
    providers->next_full_poll = 0;
    providers_progress(providers, now);
}

static void on_reap_timer(struct timer *timer, uint64_t now)
{
    (void)now;
    links_reap(CONTAINER_OF(timer, struct providers, reap_timer));
}

void providers_init(struct providers *providers)
{
    list_init(&providers->closed_links);
    timer_init(&providers->reap_timer, on_reap_timer);
    timer_init(&providers->progress_timer, on_progress_timer);
}

static bool on_accepted(const struct weft_core *core, struct weft_link *handle,
                        const struct weft_route *route)
{
    const struct providers *const providers = provider_of(core)->all;
    return providers->events->accepted(providers->owner, provider_of(core), handle, route);
}

int provider_open(struct providers *providers, struct provider *provider,
                  const struct weft_provider *calls)
{
    *provider = (struct provider){.all = providers};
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
        .out_of_descriptors = out_of_descriptors,
        .registrations = &providers->base->registrations,
    };
    frames_set_calls(&provider->core);
    memcpy(provider->core.guid, providers->guid.bytes, GUID_SIZE);
    return calls->open(&provider->core, &provider->self);
}

const char *provider_name(const struct provider *provider)
{
    return provider->calls.name;
}

enum weft_reach provider_reach(const struct provider *provider)
{
    return provider->calls.reach;
}

uint32_t provider_bit(const struct provider *provider)
{
    return 1U << (provider - provider->all->list);
}

const char *provider_why(const struct provider *provider)
{
    return provider->why;
}

int provider_listen(struct provider *provider, const ip_address *addresses, size_t count,
                    uint16_t port)
{
    return provider->calls.listen(provider->self, addresses, count, port);
}

void provider_set_guid(struct provider *provider, const uint8_t guid[GUID_SIZE])
{
    memcpy(provider->core.guid, guid, GUID_SIZE);
}

bool providers_use_only_memory(const struct providers *providers)
{
    return providers->only_memory;
}

bool providers_full_poll_is_due(const struct providers *providers, uint64_t now)
{
    return now >= providers->next_full_poll;
}

static bool uses_only_memory(const struct providers *providers)
{
    for (size_t i = 0; i < providers->count; i++)
        if (providers->list[i].links > 0 && providers->list[i].calls.reach != WEFT_BY_GUID)
            return false;
    return providers->busy_streak == BUSY_STREAK && providers->busiest->calls.reach == WEFT_BY_GUID;
}

static void count_work(struct providers *providers, struct provider *provider)
{
    providers->busy_streak =
        provider == providers->busiest ? MIN(providers->busy_streak + 1, BUSY_STREAK) : 0;
    providers->busiest = provider;
}

static bool run(const struct providers *providers, const struct provider *provider)
{
    return provider->calls.progress(provider->self, provider->calls.peek
                                                        ? providers->last_memory_poll
                                                        : providers->last_full_poll);
}

/* Polling an idle descriptor costs more than a message through shared memory. So the source that
 * has had all the recent work is polled on every call, and the others only in a full poll. The
 * providers' `now` advances only in a full poll, which tells each when to poll its own idle
 * descriptors. */
bool providers_progress(struct providers *providers, uint64_t now)
{
    const bool full = providers_full_poll_is_due(providers, now);
    bool worked = false;
    if (LIKELY(!full && providers->busy_streak == BUSY_STREAK)) {
        if (providers->busiest == providers->direct)
            providers->idle_until = providers->next_full_poll;
        return run(providers, providers->busiest);
    }
    if (full)
        providers->last_full_poll = MAX(now, providers->last_full_poll);
    if (providers->next_full_poll == 0 ||
        providers->last_full_poll >= providers->last_memory_poll + MEMORY_FULL_POLL_INTERVAL)
        providers->last_memory_poll = providers->last_full_poll;
    providers->idle_until = 0;
    for (struct provider *at = providers->list; at < providers->list + providers->count; at++) {
        if (run(providers, at)) {
            worked = true;
            count_work(providers, at);
        }
        if (at->calls.peek && (!providers->direct || providers->direct == at))
            providers->direct = at->links > 0 ? at : NULL;
    }
    providers->only_memory = uses_only_memory(providers);
    providers->next_full_poll =
        providers->last_full_poll +
        (providers->only_memory ? MEMORY_FULL_POLL_INTERVAL : FULL_POLL_INTERVAL);
    return worked;
}

struct link *providers_peek(struct providers *providers, struct weft_message *message)
{
    struct provider *const direct = providers->direct;
    const enum weft_peeked found =
        direct ? direct->calls.peek(direct->self, message) : WEFT_PEEK_NOTHING;
    if (found == WEFT_PEEK_NOTHING)
        return NULL;
    if (UNLIKELY(providers->idle_until == 0))
        count_work(providers, direct);
    struct link *const link = LIKELY(found == WEFT_PEEK_MESSAGE) ? link_of_message(message) : NULL;
    if (UNLIKELY(!link))
        providers->idle_until = 0;
    return link;
}

bool providers_are_idle(const struct providers *providers, uint64_t now)
{
    return now < providers->idle_until;
}

const struct provider *providers_watch(struct providers *providers)
{
    const struct provider *const direct = providers->direct;
    return providers->only_memory && direct->calls.watch && direct->calls.watch(direct->self)
               ? direct
               : NULL;
}

bool provider_is_idle(const struct provider *provider)
{
    return provider->calls.is_idle(provider->self);
}

const void **providers_pin(struct providers *providers)
{
    return &providers->direct->core.pinned;
}

void providers_hurry(struct providers *providers, bool hurried)
{
    for (size_t i = 0; i < providers->count; i++)
        providers->list[i].core.hurried = hurried;
}

bool providers_arm(struct providers *providers)
{
    bool idle = true;
    providers->next_full_poll = providers->idle_until = 0;
    for (size_t i = 0; i < providers->count; i++)
        if (providers->list[i].calls.arm)
            idle &= providers->list[i].calls.arm(providers->list[i].self);
    return idle;
}

size_t providers_descriptors(const struct providers *providers, int descriptors[PROVIDERS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < providers->count; i++) {
        descriptors[count] = providers->list[i].calls.descriptor(providers->list[i].self);
        count += descriptors[count] >= 0;
    }
    return count;
}

bool providers_may_write(struct providers *providers, struct iovec memory)
{
    for (size_t i = 0; i < providers->count; i++) {
        const struct provider *const provider = &providers->list[i];
        if (provider->calls.may_write &&
            provider->calls.may_write(provider->self, memory.iov_base, memory.iov_len))
            return true;
    }
    return false;
}

bool providers_take_dmabuf(const struct providers *providers)
{
    for (size_t i = 0; i < providers->count; i++)
        if (providers->list[i].calls.expose_dmabuf)
            return true;
    return false;
}

void providers_forked(struct providers *providers)
{
    for (size_t i = 0; i < providers->count; i++)
        if (providers->list[i].calls.forked)
            providers->list[i].calls.forked(providers->list[i].self);
}
