/* With TEST_RESET_AFTER set, this process resets one of its own TCP connections each time it has
 * sent that many more bytes. The sends of libweft end up here. */
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static ssize_t count(int descriptor, ssize_t sent)
{
    static atomic_long since_last;
    const char *const after = getenv("TEST_RESET_AFTER");
    int protocol = 0;
    if (!after || sent <= 0 || atomic_fetch_add(&since_last, sent) + sent < strtol(after, NULL, 10))
        return sent;
    getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    if (protocol == IPPROTO_TCP &&
        connect(descriptor, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0)
        since_last = 0;
    return sent;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t send(int descriptor, const void *data, size_t length, int flags)
{
    return count(descriptor, syscall(SYS_sendto, descriptor, data, length, flags, NULL, 0));
}

ssize_t sendmsg(int descriptor, const struct msghdr *message, int flags)
{
    return count(descriptor, syscall(SYS_sendmsg, descriptor, message, flags));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
