/* The process's one connection to a PMI-1 server. An MPI library may share it, so nothing is read
 * ahead, and it is used only inside weft_join and at exit. */
#include "job/pmi_client.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pmi server;
static struct {
    int socket;
    ino_t inode; /* detects that the descriptor was closed and its number reused */
    pid_t owner; /* 0 until it has been tried */
    bool usable; /* no reply is outstanding */
    bool succeeded;
} connection;

static int fail_broken(const char *why)
{
    return FAIL(WEFT_ERR_SYSTEM,
                "cannot use the launcher's PMI server: %s. It serves one program for each rank, "
                "started with its descriptors open. Set launcher=none to run alone.",
                why);
}

static ino_t inode_of(int descriptor)
{
    struct stat facts;
    return fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

/* The next three return 0 or an errno. */
static int await(short events, uint64_t deadline)
{
    struct pollfd watched = {connection.socket, events, 0};
    int ready, timeout_ms;
    do
        ready = poll(&watched, 1, timeout_ms = milliseconds_until(deadline));
    while (ready < 0 ? errno == EINTR : ready == 0 && timeout_ms > 0);
    return ready > 0 ? 0 : ready < 0 ? errno : ETIMEDOUT;
}

static int write_line(const char *line, uint64_t deadline)
{
    int error = 0;
    while (*line && !(error = await(POLLOUT, deadline))) {
        const ssize_t sent =
            send(connection.socket, line, strlen(line), MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && errno != EAGAIN)
            return errno;
        line += MAX(sent, 0);
    }
    return error;
}

static int read_line(uint64_t deadline)
{
    for (size_t length = 0; length < sizeof server.reply;) {
        char *const rest = server.reply + length;
        const int error = await(POLLIN, deadline);
        if (error)
            return error;
        ssize_t count = recv(connection.socket, rest, sizeof server.reply - length, MSG_PEEK);
        if (count <= 0)
            return count < 0 ? errno : ECONNRESET;
        char *const end = memchr(rest, '\n', (size_t)count);
        count = end ? end + 1 - rest : count;
        if (recv(connection.socket, rest, (size_t)count, 0) != count)
            return EIO;
        if (end) {
            *end = '\0';
            return 0;
        }
        length += (size_t)count;
    }
    return EMSGSIZE;
}

const char *pmi_field(const char *name)
{
    const size_t length = strlen(name);
    for (const char *at = server.reply; *at; at += strspn(at, " ")) {
        if (strncmp(at, name, length) == 0 && at[length] == '=')
            return at + length + 1;
        at += strcspn(at, " ");
    }
    return "";
}

static uint32_t number_field(const char *name)
{
    return (uint32_t)MIN(strtoul(pmi_field(name), NULL, 10), UINT32_MAX);
}

static int exchange(const struct bootstrap *bootstrap, const char *line, const char *answer)
{
    int error = write_line(line, bootstrap->deadline);
    if (!error)
        error = read_line(bootstrap->deadline);
    connection.usable = !error;
    if (error)
        return error == ETIMEDOUT ? bootstrap_fail_timeout(bootstrap)
                                  : fail_broken(errno_phrase(error).text);
    const char *const command = pmi_field("cmd");
    if (strcspn(command, " ") == strlen(answer) && strncmp(command, answer, strlen(answer)) == 0 &&
        number_field("rc") == 0)
        return WEFT_OK;
    return FAIL(WEFT_ERR_SYSTEM,
                "the launcher's PMI server answered %s, where a successful %s was due. See the "
                "launcher's output.",
                quoted(server.reply).text, answer);
}

int pmi_ask(const struct bootstrap *bootstrap, const char *answer, const char *format, ...)
{
    char line[PMI_LINE_MAX];
    struct text text = text_in(line, sizeof line);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    text_add(&text, "\n");
    return exchange(bootstrap, line, answer);
}

/* ---- Initializing and finalizing ---- */

static int connect_to(const ip_address *address, uint64_t deadline)
{
    int error = 0;
    socklen_t length = sizeof error;
    connection.socket = NEW_DESCRIPTOR(
        socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (connection.socket < 0)
        return errno;
    if (connect(connection.socket, &address->any, sizeof *address) < 0)
        error = errno == EINPROGRESS ? await(POLLOUT, deadline) : errno;
    if (!error)
        getsockopt(connection.socket, SOL_SOCKET, SO_ERROR, &error, &length);
    if (error)
        close(connection.socket);
    return error;
}

/* With `mpiexec -pmi-port`, the rank connects to the server, which tells it the size and the rank.
 */
static int connect_by_port(const struct bootstrap *bootstrap, const char *port)
{
    struct server_name name;
    struct lookup_result found = {.count = 0};
    int error = EDESTADDRREQ;
    if (server_name_parse(port, &name))
        lookup_now(&name, &found);
    for (size_t i = 0; i < found.count && error; i++)
        error = connect_to(&found.addresses[i], bootstrap->deadline);
    if (error)
        return FAIL(WEFT_ERR_SYSTEM,
                    "cannot reach the launcher at PMI_PORT=%s: %s. Check that this host can "
                    "resolve and reach it.",
                    quoted(port).text, found.failure ? found.failure : errno_phrase(error).text);
    int status = pmi_ask(bootstrap, "initack", "cmd=initack pmiid=%u", server.rank);
    for (size_t i = 0; i < 3 && status == WEFT_OK; i++) {
        status = exchange(bootstrap, "", "set");
        server.size = *pmi_field("size") ? number_field("size") : server.size;
        server.rank = *pmi_field("rank") ? number_field("rank") : server.rank;
    }
    return status;
}

static int open_connection(const struct bootstrap *bootstrap)
{
    const char *const descriptor = secure_getenv("PMI_FD"), *const port = secure_getenv("PMI_PORT");
    server.rank = (uint32_t)bootstrap->settings->rank;
    server.size = (uint32_t)bootstrap->settings->size;
    if (port && (!descriptor || secure_getenv("PMI_ID")))
        return connect_by_port(bootstrap, port);
    if (!descriptor)
        return fail_broken("neither PMI_FD nor PMI_PORT is set");
    connection.socket = (int)strtol(descriptor, NULL, 10);
    return inode_of(connection.socket) ? WEFT_OK : fail_broken("PMI_FD is not an open socket");
}

static void note_exit(int status, void *unused)
{
    (void)unused;
    connection.succeeded = status == 0;
}

/* A destructor runs after every exit handler, so an MPI library's handler can still use the
 * connection. A process that fails does not finalize, so that the launcher sees the failure. */
__attribute__((destructor)) static void finalize(void)
{
    const uint64_t deadline = join_time() + BOOTSTRAP_GRACE;
    if (connection.succeeded && connection.usable && connection.owner == getpid() &&
        inode_of(connection.socket) == connection.inode &&
        write_line("cmd=finalize\n", deadline) == 0)
        read_line(deadline);
}

static int initialize(const struct bootstrap *bootstrap)
{
    int status = open_connection(bootstrap);
    if (status == WEFT_OK && (server.rank >= server.size || server.size > JOB_SIZE_MAX))
        status = fail_broken("its rank or size is missing, or makes no sense");
    if (status == WEFT_OK)
        status = pmi_ask(bootstrap, "response_to_init", "cmd=init pmi_version=1 pmi_subversion=1");
    if (status == WEFT_OK)
        status = pmi_ask(bootstrap, "maxes", "cmd=get_maxes");
    server.value_max = number_field("vallen_max");
    if (status == WEFT_OK)
        status = pmi_ask(bootstrap, "my_kvsname", "cmd=get_my_kvsname");
    const char *const space = pmi_field("kvsname");
    copy_printable(server.space, sizeof server.space, space, strcspn(space, " "));
    connection.inode = inode_of(connection.socket);
    connection.owner = getpid();
    connection.usable = status == WEFT_OK;
    on_exit(note_exit, NULL);
    return status;
}

int pmi_take(const struct bootstrap *bootstrap, const struct pmi **pmi)
{
    int status = WEFT_OK;
    pthread_mutex_lock(&lock);
    if (!connection.owner)
        status = initialize(bootstrap);
    else if (connection.owner != getpid())
        status = fail_broken("the connection belongs to the parent process");
    else if (!connection.usable || inode_of(connection.socket) != connection.inode)
        status = fail_broken("the connection has failed or been closed since the last join");
    if (status != WEFT_OK)
        pmi_release();
    *pmi = &server;
    return status;
}

void pmi_release(void)
{
    pthread_mutex_unlock(&lock);
}
