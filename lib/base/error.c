/* Error messages. */
#include "base/error.h"

#include <errno.h>
#include <string.h>

#include "base/bytes.h"

static _Thread_local char last_error[ERROR_TEXT_MAX], explanation[ERROR_TEXT_MAX];

const char *weft_last_error(void)
{
    return last_error;
}

const char *weft_strerror(int status)
{
    static const char *const words[] = {
        [-WEFT_OK] = "success",
        [-WEFT_ERR_ARGUMENT] = "invalid argument",
        [-WEFT_ERR_MEMORY] = "out of memory",
        [-WEFT_ERR_STATE] = "not allowed now",
        [-WEFT_ERR_SYSTEM] = "a system call failed",
        [-WEFT_ERR_UNSUPPORTED] = "not supported",
        [-WEFT_ERR_SETTING] = "invalid setting",
        [-WEFT_ERR_PORTS] = "no free port",
        [-WEFT_ERR_ADDRESS] = "invalid address",
        [-WEFT_ERR_UNREACHABLE] = "peer unreachable",
        [-WEFT_ERR_REFUSED] = "peer refused the handshake",
        [-WEFT_ERR_PEER_LEFT] = "peer left",
        [-WEFT_ERR_PEER_LOST] = "peer lost",
        [-WEFT_ERR_TIMEOUT] = "timed out",
        [-WEFT_ERR_TRUNCATED] = "message truncated",
        [-WEFT_ERR_CANCELED] = "canceled",
        [-WEFT_ERR_NOT_FOUND] = "not found",
        [-WEFT_ERR_KEY] = "unknown or stale key",
        [-WEFT_ERR_RANGE] = "outside the region",
        [-WEFT_ERR_ACCESS] = "access not granted",
        [-WEFT_ERR_UNCERTAIN] = "outcome unknown",
        [-WEFT_ERR_BUFFER] = "a buffer cannot be read or written",
        [-WEFT_ERR_FULL] = "the peer's queue is full",
        [-WEFT_ERR_TOO_LONG] = "message too long",
        [-WEFT_ERR_INTERRUPTED] = "interrupted",
    };
    return status <= 0 && status > -(int)COUNT_OF(words) ? words[-status] : "unknown status";
}

void error_set(const char *format, ...)
{
    char scratch[ERROR_TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(scratch, sizeof scratch, format, arguments);
    va_end(arguments);
    memcpy(last_error, scratch, strlen(scratch) + 1);
}

const char *error_keep(void)
{
    return memcpy(explanation, last_error, strlen(last_error) + 1);
}

int fail_system(const char *verb, int error)
{
    return FAIL(WEFT_ERR_SYSTEM, "cannot %s: %s%s", verb, errno_phrase(error).text,
                error == EMFILE ? ". Raise the limit with `ulimit -n`." : "");
}
