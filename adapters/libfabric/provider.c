/* What every file needs: the provider's identity, its parameters and its error codes. */
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <sys/auxv.h>

#include "adapter.h"

/* libfabric skips a provider that is older than the version a program asks for. All of 2.x keeps
 * the binary interface of these headers, and hints.c refuses any capability that it does not know.
 */
struct fi_provider provider = {
    .version = FI_VERSION(VERSION_MAJOR, VERSION_MINOR),
    .fi_version = FI_VERSION(2, 0xffff),
    .name = "weft",
};

bool parameter_is_on(const char *name)
{
    int wanted = 0;
    if (!getauxval(AT_SECURE))
        fi_param_get_bool(&provider, name, &wanted);
    return wanted;
}

ssize_t unsupported(void)
{
    return -FI_ENOSYS;
}

/* weft's own ofi provider asks libfabric for providers, and must not be offered this one. */
_Thread_local bool opening_weft;

int open_weft(const char *settings, weft_endpoint **weft)
{
    opening_weft = true;
    const int status = weft_open(settings, weft);
    opening_weft = false;
    return status;
}

int error_of(int status)
{
    static const int errors[] = {
        [-WEFT_ERR_ARGUMENT] = FI_EINVAL,       [-WEFT_ERR_MEMORY] = FI_ENOMEM,
        [-WEFT_ERR_STATE] = FI_EOPBADSTATE,     [-WEFT_ERR_UNSUPPORTED] = FI_EOPNOTSUPP,
        [-WEFT_ERR_SETTING] = FI_EINVAL,        [-WEFT_ERR_PORTS] = FI_EADDRINUSE,
        [-WEFT_ERR_ADDRESS] = FI_EADDRNOTAVAIL, [-WEFT_ERR_UNREACHABLE] = FI_EHOSTUNREACH,
        [-WEFT_ERR_REFUSED] = FI_ECONNREFUSED,  [-WEFT_ERR_PEER_LEFT] = FI_ESHUTDOWN,
        [-WEFT_ERR_PEER_LOST] = FI_ECONNRESET,  [-WEFT_ERR_TIMEOUT] = FI_ETIMEDOUT,
        [-WEFT_ERR_TRUNCATED] = FI_ETRUNC,      [-WEFT_ERR_CANCELED] = FI_ECANCELED,
        [-WEFT_ERR_NOT_FOUND] = FI_ENOMSG,      [-WEFT_ERR_KEY] = FI_EKEYREJECTED,
        [-WEFT_ERR_RANGE] = FI_EFAULT,          [-WEFT_ERR_ACCESS] = FI_EACCES,
        [-WEFT_ERR_BUFFER] = FI_EFAULT,
    };
    if (status >= 0)
        return 0;
    return -status < (int)count_of(errors) && errors[-status] ? errors[-status] : FI_EIO;
}

const char *error_text(int status, const char *explanation, char *buffer, size_t capacity)
{
    const char *const text = explanation && *explanation ? explanation : weft_strerror(status);
    if (!buffer || capacity == 0)
        return text;
    snprintf(buffer, capacity, "%s", text);
    return buffer;
}
