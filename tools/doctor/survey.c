/* Gathering the facts about this host. Rank 0 judges them, since only it knows the job's shape. */
#include "survey.h"

#include <linux/capability.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <weft.h>

#include "../info.h"
#include "describe.h"

const char *const rdma_providers[RDMA_PROVIDERS] = {"ofi", "verbs"};

static const char *log_setting(void)
{
    return getenv("WEFT_LOG") ? "" : "log=off";
}

const char *common_settings(void)
{
    /* So short a spin never yields the core, which on a busy host would cost a whole time slice. */
    return phrase("keeper=on spin=20us eager_limit= %s", log_setting());
}

const char *setting_of(const json_t *survey, const char *name)
{
    return text_at(json_object_get(json_object_get(survey, "settings"), name), "value");
}

const json_t *provider_of(const json_t *survey, const char *provider)
{
    const json_t *item;
    EACH (item, json_object_get(survey, "providers"))
        if (same(text_at(item, "name"), provider))
            return item;
    return NULL;
}

bool has_hardware(const json_t *survey, const char *provider)
{
    const json_t *device;
    EACH (device, json_object_get(survey, "devices"))
        if (same(text_at(device, "provider"), provider))
            return true;
    /* A NIC whose driver is missing is no device. */
    return starts_with(text_at(provider_of(survey, provider), "why_not"), "this host has an ");
}

bool has_rdma(const json_t *survey)
{
    return has_hardware(survey, "ofi") || has_hardware(survey, "verbs");
}

bool uses_rdma(const json_t *survey)
{
    return is_set(provider_of(survey, "ofi"), "used") ||
           is_set(provider_of(survey, "verbs"), "used");
}

static json_t *ask_weft(const char *settings)
{
    static const char counter[] = "\ncounter link_limit=";
    weft_endpoint *endpoint;
    const char *failure;
    if (weft_open(phrase("%s listen=off advertise= %s", log_setting(), settings), &endpoint) < 0)
        return NULL;
    char *const description = describe(endpoint, &failure);
    weft_close(endpoint);
    if (!description)
        return NULL;
    const char *const line = strstr(description, counter);
    const json_int_t link_limit = line ? strtoll(line + strlen(counter), NULL, 10) : 0;
    json_t *const survey = info_gather(description);
    json_object_set_new(survey, "link_limit", json_integer(link_limit));
    free(description);
    return survey;
}

static bool may_lock_any_amount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    syscall(SYS_capget, &header, sets);
    return sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK);
}

static void add_limits(json_t *survey)
{
    struct rlimit files = {0, 0}, locked = {0, 0};
    getrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    json_object_set_new(survey, "descriptors", json_integer((json_int_t)files.rlim_cur));
    json_object_set_new(survey, "descriptors_hard", json_integer((json_int_t)files.rlim_max));
    /* The probes' endpoints hold more links together than a rank does. */
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (locked.rlim_cur <= INT64_MAX && !may_lock_any_amount())
        json_object_set_new(survey, "locked_memory", json_integer((json_int_t)locked.rlim_cur));
}

static void add_mtus(const json_t *survey)
{
    const int any = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    json_t *interface;
    if (any < 0)
        return;
    EACH (interface, json_object_get(survey, "interfaces")) {
        struct ifreq request = {0};
        snprintf(request.ifr_name, sizeof request.ifr_name, "%s", text_at(interface, "name"));
        if (ioctl(any, SIOCGIFMTU, &request) == 0)
            json_object_set_new(interface, "mtu", json_integer(request.ifr_mtu));
    }
    close(any);
}

static json_t *ask_for_tcp(void)
{
    return ask_weft(getenv("WEFT_GATEWAY") ? "providers=tcp,relay" : "providers=tcp");
}

/* An unknown name may be a misspelling of any of these. */
static bool may_restrict_access(const json_t *survey, const char *name)
{
    static const char *const restrictions[] = {"if_include", "if_exclude", "ports",
                                               "listen",     "key",        "encryption"};
    const char *known;
    const json_t *setting;
    for (size_t i = 0; i < sizeof restrictions / sizeof *restrictions; i++)
        if (strcasecmp(name, restrictions[i]) == 0)
            return true;
    json_object_foreach (json_object_get(survey, "settings"), known, setting)
        if (strcasecmp(name, known) == 0)
            return false;
    return true;
}

/* A rank with a bad setting must still join, so that rank 0 can make one report of it. */
static json_t *ask_without_one_setting(void)
{
    json_t *const variables = json_array(), *variable, *survey = NULL;
    for (char **at = environ; *at; at++)
        if (starts_with(*at, "WEFT_"))
            json_array_append_new(variables, json_string_nocheck(*at));
    EACH (variable, variables) {
        const char *const whole = json_string_value(variable);
        const size_t length = strcspn(whole, "=");
        const char *const name = phrase("%.*s", (int)length, whole);
        unsetenv(name);
        survey = ask_for_tcp();
        if (survey) {
            json_object_set_new(survey, "must_not_listen",
                                json_boolean(may_restrict_access(survey, name + strlen("WEFT_"))));
            break;
        }
        setenv(name, whole + length + (whole[length] != '\0'), 1);
    }
    json_decref(variables);
    json_object_set_new(survey, "unfit", json_true());
    return survey;
}

json_t *survey_host(void)
{
    struct utsname system = {0};
    json_t *survey = ask_weft("");
    if (!survey) {
        /* A provider that is demanded and broken must not hide what else is wrong. */
        const char *const failure = phrase("%s", weft_last_error());
        survey = ask_for_tcp();
        survey = survey ? survey : ask_without_one_setting();
        if (!survey)
            return NULL;
        json_object_set_new(survey, "failure", json_string(failure));
    }
    uname(&system);
    json_object_set_new(survey, "name", json_string(phrase("%s", system.nodename)));
    json_object_set_new(
        survey, "system",
        json_string(phrase("%s %s on %s, %ld CPUs, pages of %d KiB", system.sysname, system.release,
                           system.machine, sysconf(_SC_NPROCESSORS_ONLN), getpagesize() >> 10)));
    add_limits(survey);
    add_mtus(survey);
    survey_mpi(survey);
    return survey;
}

/* ---- Ports ---- */

/* Reads "FIRST-LAST", "FIRST LAST" or "PORT". */
static void read_range(const char *text, long *first, long *last)
{
    char *rest;
    *first = strtol(text, &rest, 10);
    *last = strtol(rest + strspn(rest, "- \t"), NULL, 10);
    *last = *last ? *last : *first;
}

/* As weft binds, but without listening: nothing can connect, and no rank is kept from the port. */
static bool is_free(uint16_t port)
{
    const struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return true;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    const bool bound = bind(probe, (const struct sockaddr *)&address, sizeof address) == 0;
    close(probe);
    return bound;
}

void survey_ports(json_t *survey, uint32_t held)
{
    char line[64];
    long first, last;
    FILE *const file = fopen("/proc/sys/net/ipv4/ip_local_port_range", "re");
    if (file && fgets(line, sizeof line, file)) {
        read_range(line, &first, &last);
        json_object_set_new(survey, "ephemeral_ports", json_integer(last - first + 1));
    }
    if (file)
        fclose(file);

    read_range(setting_of(survey, "ports"), &first, &last);
    if (first == 0)
        return;
    /* No endpoint takes the port of the rendezvous. */
    const char *const colon = strrchr(setting_of(survey, "rendezvous"), ':');
    const long reserved = colon ? strtol(colon + 1, NULL, 10) : 0;
    json_object_set_new(survey, "rendezvous_port",
                        json_boolean(first <= reserved && reserved <= last));
    json_int_t count = held, size = 0;
    for (long port = first; port <= last; port++) {
        size += port != reserved;
        count += port != reserved && is_free((uint16_t)port);
    }
    json_object_set_new(survey, "free_ports", json_integer(count));
    json_object_set_new(survey, "range_ports", json_integer(size));
}
