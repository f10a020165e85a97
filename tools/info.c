/* `weft info`: what a fresh endpoint finds and would use, as text or JSON. */
#include "info.h"

#include "command.h"
#include "describe.h"
#include "parts.h"

#include <fnmatch.h>
#include <glob.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

static const char command[] = "weft info";
static const char help[] =
    "Usage: weft info [--json | --settings]\n"
    "\n"
    "Shows which optional parts are installed, the launcher found, and the providers, RDMA\n"
    "devices and addresses that a job would use. Then come those that it would not use, with the\n"
    "reason, and the settings that are not at their default.\n"
    "\n"
    "Options:\n"
    "  --json       print one JSON object, which has every setting\n"
    "  --settings   instead list every setting: name, default and help, separated by tabs\n"
    "  -h, --help   show this help\n"
    "\n"
    "Example:\n"
    "  WEFT_IF_EXCLUDE='docker*' weft info\n";

/* JSON cannot hold what is not UTF-8. */
static json_t *text(const char *bytes)
{
    json_t *string = json_string(bytes);
    char *const copy = string ? NULL : strdup(bytes);
    for (char *at = copy; at && *at; at++)
        if (*at & 0x80)
            *at = '?';
    string = copy ? json_string(copy) : string;
    free(copy);
    return string;
}

static const char *field(const json_t *object, const char *name)
{
    const char *const value = json_string_value(json_object_get(object, name));
    return value ? value : "";
}

static const char *setting(const json_t *info, const char *name)
{
    return field(json_object_get(json_object_get(info, "settings"), name), "value");
}

static const json_t *provider_named(const json_t *info, const char *name)
{
    const json_t *const providers = json_object_get(info, "providers");
    for (size_t i = 0; i < json_array_size(providers); i++)
        if (strcmp(field(json_array_get(providers, i), "name"), name) == 0)
            return json_array_get(providers, i);
    return NULL;
}

/* `why_not` is NULL for one that would be used. */
static json_t *add(json_t *info, const char *list, const char *name, const char *why_not)
{
    json_t *const item = json_pack("{s:o, s:b, s:o?}", "name", text(name), "used", !why_not,
                                   "why_not", why_not ? text(why_not) : NULL);
    return json_array_append_new(json_object_get(info, list), item) == 0 ? item : NULL;
}

/* ---- What the library says ---- */

/* Cuts off and returns the "(REMARK)" that ends a line. */
static const char *take_remark(char *start)
{
    if (!start)
        return "";
    start[strlen(start) - 1] = '\0';
    start[-1] = '\0';
    return start + 1;
}

static void read_line(json_t *info, char *rest)
{
    const char *const kind = strsep(&rest, " ");
    if (rest && strcmp(kind, "listen") == 0)
        json_array_append_new(json_object_get(info, "listen"), text(rest));
    const char *const name = rest ? strsep(&rest, strcmp(kind, "interface") ? "=:" : " ") : NULL;
    if (!rest)
        return;
    if (strcmp(kind, "setting") == 0) {
        const char *const source = take_remark(strrchr(rest, '('));
        json_object_set_new(json_object_get(info, "settings"), name,
                            json_pack("{s:o, s:s}", "value", text(rest), "source", source));
    } else if (strcmp(kind, "provider") == 0) {
        add(info, "providers", name, strcmp(rest, " in use") == 0 ? NULL : rest + 1);
    } else if (strcmp(kind, "interface") == 0) {
        const char *why_not = take_remark(strchr(rest, '('));
        if (strcmp(why_not, "not selected") == 0)
            why_not = "left out by if_include or if_exclude";
        json_object_set_new(
            add(info, "interfaces", name, strcmp(why_not, "selected") ? why_not : NULL), "address",
            text(rest));
    }
}

/* ---- RDMA devices ---- */

static const char *read_word(const char *folder, const char *file, char word[64])
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/%s", folder, file);
    FILE *const stream = fopen(name, "re");
    if (!stream || fscanf(stream, "%63[^\n]", word) != 1)
        *word = '\0';
    if (stream)
        fclose(stream);
    return word;
}

static bool is_listed(const char *list, const char *name)
{
    char pattern[128];
    bool listed = !*list;
    for (int length;
         !listed && sscanf(list += strspn(list, ", "), "%127[^, ]%n", pattern, &length) == 1;
         list += length)
        listed = fnmatch(pattern, name, 0) == 0;
    return listed;
}

static void add_port(json_t *info, const char *folder)
{
    char device[64], port[16], word[64], domain[80], why[128];
    if (sscanf(folder, "/sys/class/infiniband/%63[^/]/ports/%15s", device, port) != 2)
        return;
    const bool efa = strncmp(read_word(folder, "../../device/device", word), "0xefa", 5) == 0;
    const char *const provider = efa ? "ofi" : "verbs", *const only = setting(info, "verbs_port");
    const char *why_not = why;
    snprintf(domain, sizeof domain, efa ? "%s-rdm" : "%s", device);
    if (!strstr(read_word(folder, "state", word), ": ACTIVE"))
        snprintf(why, sizeof why, "its port is in state %s", word);
    else if (!is_listed(setting(info, efa ? "ofi_device" : "verbs_device"), domain))
        snprintf(why, sizeof why, "left out by %s_device", provider);
    else if (!efa && *only && strtoul(only, NULL, 0) != strtoul(port, NULL, 10))
        why_not = "left out by verbs_port";
    else if (!json_is_true(json_object_get(provider_named(info, provider), "used")))
        snprintf(why, sizeof why, "the provider %s is not used", provider);
    else
        why_not = NULL;
    json_object_update_new(
        add(info, "devices", device, why_not),
        json_pack("{s:i, s:s}", "port", (int)strtol(port, NULL, 10), "provider", provider));
}

static json_t *find_parts(void)
{
    char directory[PATH_MAX];
    json_t *const built = json_object();
    for (enum part_id id = 0; id < PARTS; id++)
        json_object_set_new(built, parts[id].name, json_boolean(part_locate(id, directory)));
    return built;
}

json_t *info_gather(char *description)
{
    static const char *const providers[] = {"shm", "ofi", "verbs", "tcp", "relay"};
    glob_t ports;
    json_t *const info =
        json_pack("{s:i, s:s, s:o, s:n, s:[], s:[], s:[], s:[], s:{}}", "format", 1, "weft_version",
                  weft_version(), "built", find_parts(), "launcher", "providers", "devices",
                  "interfaces", "listen", "settings");
    while (description)
        read_line(info, strsep(&description, "\n"));
    const char *const launcher = setting(info, "launcher");
    json_object_set_new(info, "launcher", text(*launcher ? launcher : "none"));
    for (size_t i = 0; i < sizeof providers / sizeof *providers; i++)
        if (!provider_named(info, providers[i]))
            add(info, "providers", providers[i],
                *setting(info, "providers") ? "left out by the setting providers"
                                            : "the setting gateway is empty");
    if (glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports) == 0) {
        for (size_t i = 0; i < ports.gl_pathc; i++)
            add_port(info, ports.gl_pathv[i]);
        globfree(&ports);
    }
    return info;
}

/* ---- Printing ---- */

static void print_parts(const json_t *info, const char *label, bool built)
{
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(info, "built"), name, value)
    {
        if (json_is_true(value) == built) {
            printf("%s %s", label, name);
            label = "";
        }
    }
    if (*label)
        printf("%s none", label);
}

static void print_list(const json_t *info, const char *list, const char *kind, bool used)
{
    const json_t *const items = json_object_get(info, list);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *const item = json_array_get(items, i), *port = json_object_get(item, "port");
        const char *const address = field(item, "address");
        if (json_is_true(json_object_get(item, "used")) != used)
            continue;
        printf("%s %s%s%s", kind, field(item, "name"), *address ? " " : "", address);
        if (port)
            printf(" port %d", (int)json_integer_value(port));
        printf(": %s%s\n", used ? "in use" : "not used: ", field(item, "why_not"));
    }
}

static void print_lists(const json_t *info, bool used)
{
    putchar('\n');
    print_list(info, "providers", "provider", used);
    print_list(info, "devices", "device", used);
    print_list(info, "interfaces", "interface", used);
}

static void print_settings(const json_t *info)
{
    const char *name, *others = "All";
    json_t *value;
    putchar('\n');
    json_object_foreach(json_object_get(info, "settings"), name, value)
    {
        if (strcmp(field(value, "source"), "default") != 0) {
            printf("setting %s=%s (%s)\n", name, field(value, "value"), field(value, "source"));
            others = "The other";
        }
    }
    printf("%s settings are at their default; `weft info --settings` lists them.\n", others);
}

static void print_text(const json_t *info)
{
    const json_t *const listen = json_object_get(info, "listen");
    printf("weft %s\n", weft_version());
    print_parts(info, "built:", true);
    print_parts(info, "; missing:", false);
    printf("\nlauncher %s\n", field(info, "launcher"));
    print_lists(info, true);
    for (size_t i = 0; i < json_array_size(listen); i++)
        printf("listen %s\n", json_string_value(json_array_get(listen, i)));
    print_lists(info, false);
    print_settings(info);
}

static int fail(const char *why)
{
    fprintf(stderr, "%s: %s\n", command, why);
    return EXIT_FAILURE;
}

/* With no endpoint, the table of settings. */
static int show(weft_endpoint *endpoint, bool json)
{
    const char *failure = "out of memory";
    char *const description = describe(endpoint, &failure);
    json_t *const info = description && endpoint ? info_gather(description) : NULL;
    const int status = description && (info || !endpoint) ? EXIT_SUCCESS : fail(failure);
    if (info && json) {
        json_dumpf(info, stdout, JSON_INDENT(2));
        putchar('\n');
    } else if (info) {
        print_text(info);
    } else if (status == EXIT_SUCCESS) {
        fputs(description, stdout);
    }
    json_decref(info);
    free(description);
    return status;
}

int command_info(int argc, char **argv)
{
    static const struct option options[] = {{"settings", no_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};

    bool settings_only = false, json = false;
    for (int option; (option = next_option(command, argc, argv, "+:h", options)) != -1;) {
        if (option == 'h') {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        settings_only |= option == 's';
        json |= option == 'j';
    }
    if (optind < argc)
        refuse_argument(command, argv[optind]);
    if (settings_only && json)
        usage_error(command, "give either --json or --settings");
    if (settings_only)
        return show(NULL, false);

    weft_endpoint *endpoint;
    if (weft_open(NULL, &endpoint) < 0)
        return fail(weft_last_error());
    const int status = show(endpoint, json);
    weft_close(endpoint); /* nothing was sent, so nothing can be given up */
    return status;
}
