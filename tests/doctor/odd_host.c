/* Preloaded, it makes a host play one with another release of weft, and with a long way to go.
 * With SIGNAL set, it raises that at its first probe, or at its first put if AT_PUT is set too. */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>
#include <weft.h>

const char *weft_version(void)
{
    return "1.7.3";
}

static void strike(bool at_put)
{
    const char *const number = getenv("SIGNAL");
    if (number && at_put == (getenv("AT_PUT") != NULL))
        raise((int)strtol(number, NULL, 10));
}

int weft_put(weft_endpoint *endpoint, weft_peer peer, weft_key key, uint64_t offset,
             const void *data, size_t length, const weft_options *options, void *context)
{
    __typeof__(weft_put) *const real = dlsym(RTLD_NEXT, "weft_put");
    strike(true);
    return real(endpoint, peer, key, offset, data, length, options, context);
}

/* Not every kernel has netem. */
int weft_send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                     const struct iovec *parts, size_t count, const weft_options *options,
                     void *context)
{
    __typeof__(weft_send_active) *const real = dlsym(RTLD_NEXT, "weft_send_active");
    strike(false);
    usleep(8000);
    return real(endpoint, peer, channel, tag, parts, count, options, context);
}
