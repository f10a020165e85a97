/* The log, which goes to stderr or to the program's logger. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/error.h"

static pthread_mutex_t logger_lock = PTHREAD_MUTEX_INITIALIZER;
static weft_logger *_Atomic logger;
static void *logger_context;

/* The thread that held the lock does not exist in the child. */
static void reset_lock(void)
{
    pthread_mutex_init(&logger_lock, NULL);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, reset_lock);
}

void weft_set_logger(weft_logger *next, void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&logger_lock);
    logger = next;
    logger_context = context;
    pthread_mutex_unlock(&logger_lock);
}

static bool call_logger(enum weft_log_level level, const char *line)
{
    if (!logger)
        return false;
    pthread_mutex_lock(&logger_lock);
    weft_logger *const call = logger;
    if (call)
        call(level, line, logger_context);
    pthread_mutex_unlock(&logger_lock);
    return call != NULL;
}

void log_list(uint64_t wanted, enum weft_log_level level, const char *format, va_list arguments)
{
    if (level > wanted)
        return;
    char line[ERROR_TEXT_MAX];
    vsnprintf(line, sizeof line, format, arguments);
    if (!call_logger(level, line))
        (void)fprintf(stderr, "weft[%d]: %s%s\n", getpid(),
                      level == WEFT_LOG_WARN ? "warning: " : "", line);
}

void log_line(uint64_t wanted, enum weft_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_list(wanted, level, format, arguments);
    va_end(arguments);
}
