/* weft's settings as the MCA parameters btl_weft_*, and what the TCP BTL's parameters mean here. */
#include "btl.h"

#include <opal/mca/base/mca_base_var.h>
#include <sys/auxv.h>
#include <unistd.h>

enum { PARAMETERS_MAX = 256, PORT_MAX = 65535, TCP_PORT_MIN = 1024 };

static struct parameter {
    int index;
    char *value; /* owned by Open MPI */
} parameters[PARAMETERS_MAX];
static size_t parameter_count;

static char *describe(weft_endpoint *weft)
{
    const size_t capacity = (size_t)must(weft_describe(weft, NULL, 0)) + 1;
    char *const text = must_have(malloc(capacity));
    must(weft_describe(weft, text, capacity));
    return text;
}

/* Open MPI exchanges the addresses, and gives btl_weft_eager_limit its usual meaning. */
static bool is_omitted(const char *name)
{
    static const char *const names[] = {"rank",         "size", "rendezvous",  "launcher",
                                        "join_timeout", "key",  "eager_limit", "linger"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

int settings_register(void)
{
    char *const table = describe(NULL), *rest = table;
    int index = 0;
    parameter_count = 0;
    while (index >= 0 && rest && *rest && parameter_count < PARAMETERS_MAX) {
        const char *const name = strsep(&rest, "\t");
        char *const default_value = strsep(&rest, "\t");
        const char *const help = strsep(&rest, "\n");
        if (is_omitted(name))
            continue;
        struct parameter *const parameter = &parameters[parameter_count++];
        parameter->value = default_value;
        index = parameter->index = mca_base_component_var_register(
            &mca_btl_weft_component.btl_version, name, help, MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0,
            OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_READONLY, &parameter->value);
    }
    free(table);
    return index < 0 ? index : OPAL_SUCCESS;
}

/* Returns where its value is, or NULL if nobody has set the parameter. Parameters come from the
 * environment, which a set-user-ID program cannot trust. */
static const void *given(int index)
{
    const void *value = NULL;
    mca_base_var_source_t source;
    const bool known = mca_base_var_get_value(index, &value, &source, NULL) == OPAL_SUCCESS;
    return known && !getauxval(AT_SECURE) && source != MCA_BASE_VAR_SOURCE_DEFAULT ? value : NULL;
}

/* Returns the text of btl_tcp_NAME, for the caller to free, or NULL. Unless the TCP BTL is loaded
 * too, the parameter has to be registered to be read, and then with that BTL's own type. */
static char *tcp_parameter(const char *name, mca_base_var_type_t type)
{
    mca_base_var_storage_t storage = {.stringval = NULL};
    const int found = mca_base_var_find(NULL, "btl", "tcp", name);
    const int index =
        found >= 0 ? found
                   : mca_base_var_register("opal", "btl", "tcp", name, NULL, type, NULL, 0, 0,
                                           OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY, &storage);
    if (index < 0)
        abort_job("a btl_tcp_* parameter has a bad value. Correct or remove it.");
    const mca_base_var_storage_t *const value = given(index);
    char *text = NULL;
    if (value && type == MCA_BASE_VAR_TYPE_STRING && value->stringval)
        text = strdup(value->stringval);
    else if (value && type == MCA_BASE_VAR_TYPE_INT && asprintf(&text, "%d", value->intval) < 0)
        abort_job("out of memory.");
    if (found < 0)
        mca_base_var_deregister(index);
    return text;
}

static bool is_set(const char *variable)
{
    const char *const value = secure_getenv(variable);
    return value && *value;
}

static void add(FILE *settings, const char *name, const char *value)
{
    const char quote = strchr(value, '"') ? '\'' : '"';
    if (strchr(value, quote))
        abort_job("an MCA parameter for weft holds both kinds of quotation mark. Remove one.");
    fprintf(settings, "%s=%c%s%c ", name, quote, value, quote);
}

static void add_tcp_interfaces(FILE *settings, const char *name, const char *variable)
{
    char *const list = tcp_parameter(name, MCA_BASE_VAR_TYPE_STRING);
    if (list && !is_set(variable))
        add(settings, name, list);
    free(list);
}

static void add_tcp_ports(FILE *settings)
{
    char *const first = tcp_parameter("port_min_v4", MCA_BASE_VAR_TYPE_INT);
    char *const count = tcp_parameter("port_range_v4", MCA_BASE_VAR_TYPE_INT);
    const long low = first ? strtol(first, NULL, 10) : TCP_PORT_MIN;
    const long high = count ? low + strtol(count, NULL, 10) - 1 : PORT_MAX;
    if ((first || count) && low != 0 && !is_set("WEFT_PORTS"))
        fprintf(settings, "ports=%ld-%ld ", low, high < PORT_MAX ? high : PORT_MAX);
    free(count);
    free(first);
}

/* Open MPI ignores a parameter that nobody has registered, so a misspelled btl_weft_encryption or
 * btl_weft_if_include would silently have no effect. mpirun passes --mca in the environment. */
static void refuse_unknown_parameters(void)
{
    static const char prefix[] = "OMPI_MCA_btl_weft_";
    for (char **variable = environ; !getauxval(AT_SECURE) && *variable; variable++) {
        if (strncmp(*variable, prefix, strlen(prefix)) != 0)
            continue;
        const char *const start = *variable + strlen("OMPI_MCA_");
        char name[128], text[512];
        int index;
        snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
        if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS)
            continue;
        snprintf(text, sizeof text, "there is no MCA parameter %s. %s", name,
                 strcmp(name, "btl_weft_key") == 0
                     ? "Put the key in WEFT_KEY, since other users can read a command line."
                     : "Correct or remove it; `ompi_info --param btl weft` lists the parameters.");
        abort_job(text);
    }
}

/* The more specific wins: btl_weft_NAME, then WEFT_NAME, then btl_tcp_NAME. */
char *settings_gather(void)
{
    char *text;
    size_t length;
    refuse_unknown_parameters();
    FILE *const settings = must_have(open_memstream(&text, &length));
    fprintf(settings, "launcher=none rank=%u ", OPAL_PROC_MY_NAME.vpid);
    /* MPI_Session_finalize does not wait for the other ranks, and must not drop a send. */
    fputs("linger=on ", settings);
    /* A service's bounds may be in the environment, but MPI has no way to refuse a send. */
    fputs("max_queued= max_active= ", settings);
    add_tcp_interfaces(settings, "if_include", "WEFT_IF_INCLUDE");
    add_tcp_interfaces(settings, "if_exclude", "WEFT_IF_EXCLUDE");
    add_tcp_ports(settings);
    for (size_t i = 0; i < parameter_count; i++) {
        const mca_base_var_t *variable;
        if (given(parameters[i].index) &&
            mca_base_var_get(parameters[i].index, &variable) == OPAL_SUCCESS)
            add(settings, variable->mbv_variable_name,
                parameters[i].value ? parameters[i].value : "");
    }
    if (fclose(settings) != 0)
        abort_job("out of memory.");
    return text;
}

bool settings_allow_threads(void)
{
    char *const state = describe(btl.weft);
    const bool locking = !strstr(state, "setting keeper=off ");
    free(state);
    return locking;
}
