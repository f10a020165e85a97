/* Preloaded, it makes a host play one with another release of weft, and with a long way to go.
 * With CRASH set, it dies at its first probe. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include <weft.h>

const char *weft_version(void)
{
    return "1.7.3";
}

/* Not every kernel has netem. */
int weft_send_active(weft_endpoint *endpoint, weft_peer peer, uint32_t channel, uint64_t tag,
                     const struct iovec *parts, size_t count, const weft_options *options,
                     void *context)
{
    __typeof__(weft_send_active) *const real = dlsym(RTLD_NEXT, "weft_send_active");
    if (getenv("CRASH"))
        raise(SIGKILL);
    usleep(4000);
    return real(endpoint, peer, channel, tag, parts, count, options, context);
}
