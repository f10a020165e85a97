/* A segment among many senders, and senders that stop, die or write nonsense. */
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "harness.h"
#include "own_segment.h"

enum { BURST = 40 }; /* messages that earn a ring */
enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

static bool uses_ring(weft_endpoint *endpoint, weft_peer peer)
{
    const weft_peer_report report = report_of(endpoint, peer);
    return strstr(report.path, "private ring");
}

static void a_segment_is_made_on_demand_and_cannot_shrink(void)
{
    CHECK_EQ(segment_descriptor(), -1);
    meet();
    exchange_with(other);
    CHECK(ftruncate(segment_descriptor(), 0) < 0 && errno == EPERM);
}

/* One that fits a line, which has a path of its own through a ring. */
static void deliver_word(weft_endpoint *from, weft_peer peer, weft_endpoint *to, uint64_t word)
{
    uint64_t got = ~word;
    CHECK_OK(weft_send(from, peer, 0, 1, &word, sizeof word));
    CHECK_OK(weft_recv(to, WEFT_ANY_PEER, 0, 1, &got, sizeof got, NULL));
    CHECK_EQ(got, word);
}

/* More busy peers than rings, in turns, so that every ring changes hands under traffic. */
static void rings_go_to_whoever_is_busy(void)
{
    enum { SENDERS = RINGS + 3, ROUNDS = 3 };
    weft_endpoint *const receiver = open_endpoint("batch=off"), *senders[SENDERS];
    weft_peer peers[SENDERS];
    for (size_t i = 0; i < SENDERS; i++) {
        senders[i] = open_endpoint("batch=off");
        peers[i] = add_endpoint(senders[i], receiver);
    }
    for (size_t turn = 0; turn < (size_t)ROUNDS * SENDERS; turn++) {
        const size_t i = turn % SENDERS;
        size_t with_rings = 0;
        UNTIL(uses_ring(senders[i], peers[i]), deliver(senders[i], peers[i], receiver));
        deliver(senders[i], peers[i], receiver);
        deliver_word(senders[i], peers[i], receiver, turn);
        for (size_t j = 0; j < SENDERS; j++)
            with_rings += uses_ring(senders[j], peers[j]);
        CHECK_LE(with_rings, RINGS);
        CHECK_EQ(report_of(senders[i], peers[i]).epoch, 1);
    }
    for (size_t i = 0; i < SENDERS; i++)
        CHECK_OK(weft_close(senders[i]));
    CHECK_OK(weft_close(receiver));
}

static void senders_asleep_on_a_full_fifo_are_woken(void)
{
    enum { MESSAGES = 20, LENGTH = 8000 };
    for (uint32_t peer = 0; peer < ranks; peer++)
        if ((me == 0) != (peer == 0))
            exchange_with(peer);
    meet_polling();
    meet();
    if (me != 0) {
        for (size_t i = 0; i < MESSAGES; i++)
            send_checked(0, 0, i, LENGTH);
        return;
    }
    const struct segment *const segment = own_segment();
    UNTIL(cells_held(segment) == CELLS && segment->fifo.has_waiters, sleep_ms(1));
    for (size_t i = 0; i < MESSAGES; i++)
        for (uint32_t peer = 1; peer < ranks; peer++)
            recv_checked(peer, 0, i, LENGTH);
}

/* ---- A sender that faults in the middle of filling a cell ---- */

static void stall_then_die(int signal)
{
    (void)signal;
    ep = NULL; /* so that the harness calls nothing on it */
    tell(0, "stalled");
    hear(0);
    die();
}

static bool lacks_pipes;

/* In front of the C library's. Without a pipe weft cannot probe the buffer, and trusts it. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int pipe2(int ends[2], int flags)
{
    errno = EMFILE;
    return lacks_pipes ? -1 : (int)syscall(SYS_pipe2, ends, flags);
}

static void send_from_a_torn_buffer(size_t length)
{
    uint8_t *const buffer = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const size_t page = (size_t)getpagesize();
    CHECK(buffer != MAP_FAILED && mprotect(buffer + page, page, PROT_NONE) == 0);
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stall_then_die}, NULL) == 0);
    lacks_pipes = true;
    weft_send(ep, 0, 0, 1, buffer + page - 1500, length - page);
    FAIL("the send did not fault");
}

static void a_sender_killed_in_a_cell_blocks_nobody(void)
{
    if (me != 0)
        exchange_with(0);
    if (me == 1)
        send_from_a_torn_buffer(MIB);
    if (me == 2) {
        hear_polling(0);
        send_checked(0, 0, 2, MIB);
        return;
    }
    exchange_with(1);
    exchange_with(2);
    const struct segment *const segment = own_segment();
    struct op *const torn = start_recv(1, 0, 1, MIB, NULL);
    hear_polling(1);
    tell(2, "send");
    recv_checked(2, 0, 2, MIB);
    UNTIL(cells_held(segment) == 1, poll_events(1));
    poll_for(20);
    CHECK(cells_held(segment) > 0 && !torn->done);
    tell(1, "die");
    await_death(1);
    const int64_t death = now_ms();
    finish_lost(torn, 1);
    CHECK_LE(now_ms() - death, 1000);
    UNTIL(cells_held(segment) == 0, poll_events(1));
}

static void a_sender_killed_in_a_ring_gives_it_up(void)
{
    for (size_t i = 0; i < BURST; i++)
        exchange_with(other);
    CHECK(uses_ring(ep, other));
    if (me == 1)
        send_from_a_torn_buffer(MIB);
    weft_endpoint *senders[RINGS];
    struct op *const torn = start_recv(1, 0, 1, MIB, NULL);
    hear_polling(1);
    tell(1, "die");
    await_death(1);
    const int64_t death = now_ms();
    finish_lost(torn, 1);
    CHECK_LE(now_ms() - death, 1000);
    for (size_t i = 0; i < RINGS; i++) {
        senders[i] = open_endpoint("batch=off");
        const weft_peer peer = add_endpoint(senders[i], ep);
        UNTIL(uses_ring(senders[i], peer), deliver(senders[i], peer, ep));
    }
    for (size_t i = 0; i < RINGS; i++)
        CHECK(uses_ring(senders[i], 0));
    for (size_t i = 0; i < RINGS; i++)
        CHECK_OK(weft_close(senders[i]));
}

/* ---- Corruption, which costs the peer, and delivers nothing that came after it ---- */

/* Rank 0, which has no progress thread, lets a message arrive and then spoils it. */
static void lose(bool in_ring, bool (*spoil)(struct segment *segment))
{
    for (size_t i = 0; i < (in_ring ? BURST : 1); i++)
        exchange_with(other);
    CHECK_EQ(uses_ring(ep, other), in_ring);
    meet_polling();
    meet();
    if (me == 1) {
        CHECK_OK(weft_send(ep, 0, 0, 1, (uint8_t[333]){0}, 333));
        tell(0, "sent");
        hear(0);
        CHECK_OK(weft_send(ep, 0, 0, 2, NULL, 0));
        tell(0, "sent");
    } else {
        hear(1);
        CHECK(spoil(own_segment()));
        poll_events(0);
        tell(1, "noticed");
        hear(1);
    }
    struct op *const receive = start_recv(other, 0, WEFT_ANY_TAG, 333, NULL);
    finish_lost(receive, other);
    if (me == 1)
        CHECK_TEXT(receive->error, "broke with messages on their way");
    meet_polling();
}

#define SPOILS_CELL(name, word, value)                                                             \
    static bool spoil_##name(struct segment *segment)                                              \
    {                                                                                              \
        const uint32_t index = segment->fifo.newest - 1;                                           \
        return index < CELLS && atomic_exchange(&segment->fifo.word, value) != (value);            \
    }                                                                                              \
    static void name(void)                                                                         \
    {                                                                                              \
        lose(false, spoil_##name);                                                                 \
    }

SPOILS_CELL(a_cell_that_is_too_long, cells[index].length, CELL_BYTES + 1)
SPOILS_CELL(a_cell_after_fragments_that_never_came, cells[index].after, 5)
SPOILS_CELL(a_cell_that_follows_itself, cells[index].older, index + 1)
SPOILS_CELL(a_cell_outside_the_fifo, newest, CELLS + 1)
SPOILS_CELL(a_cell_of_no_slot, owners[index], SLOTS + 1)

static bool spoil_fragment(struct segment *segment)
{
    struct ring_end reader = {.ring = &segment->rings[0]};
    for (struct fragment fragment; ring_peek(&reader, &fragment);) {
        if (fragment.length == 333)
            return atomic_fetch_or(ring_header(reader.ring, reader.position), 1U << 31);
        reader.position += ring_footprint(fragment.length);
    }
    return false;
}

static void a_fragment_that_is_too_long(void)
{
    lose(true, spoil_fragment);
}

static void a_ring_consumed_beyond_its_end(void)
{
    for (size_t i = 0; i < BURST; i++)
        exchange_with(other);
    meet_polling();
    if (me == 0)
        own_segment()->rings[0].consumed = GIB;
    meet();
    if (me == 1) {
        struct op *sends[BURST];
        for (size_t i = 0; i < BURST; i++)
            sends[i] = start_send(0, i % 4, i, 2000, NULL);
        UNTIL(counter(ep, "breaks") == 1, poll_events(1));
        tell(0, "noticed");
        for (size_t i = 0; i < BURST; i++)
            finish_send(sends[i]);
    } else {
        hear(1);
        for (size_t i = 0; i < BURST; i++)
            recv_checked(1, i % 4, i, 2000);
    }
    exchange_with(other);
    CHECK_EQ(report_of(ep, other).epoch, 2);
}

/* ---- The socket ---- */

enum { NAME_SIZE = sizeof(sa_family_t) + 38 };

static struct sockaddr_un name_of(weft_endpoint *endpoint, weft_peer peer)
{
    struct sockaddr_un name = {AF_UNIX, "\0weft-"};
    const weft_peer_report self = report_of(endpoint, peer);
    for (size_t i = 0; i < sizeof self.guid; i++)
        (void)snprintf(name.sun_path + 6 + 2 * i, 3, "%02x", self.guid[i]);
    return name;
}

static int connect_socket(weft_endpoint *endpoint, weft_peer peer)
{
    const struct sockaddr_un name = name_of(endpoint, peer);
    const int raw_socket = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    CHECK(connect(raw_socket, (const struct sockaddr *)&name, NAME_SIZE) == 0);
    return raw_socket;
}

/* Sends a hello with a good segment, but no handshake. The endpoint must hang up after its
 * greeting. */
static void send_hello_unproved(uint16_t version)
{
    struct __attribute__((packed)) {
        uint16_t version;
        uint32_t pointer_size, slot;
        uint64_t cookie[3];
    } hello = {version, sizeof(void *), 1};
    union {
        char bytes[CMSG_SPACE(sizeof(int))];
        struct cmsghdr header;
    } rights = {{0}};
    const int raw_socket = connect_socket(ep, me),
              memory = memfd_create("false", MFD_ALLOW_SEALING);
    CHECK(ftruncate(memory, sizeof(struct segment)) == 0 && fcntl(memory, F_ADD_SEALS, SEALS) == 0);
    rights.header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(rights.bytes + CMSG_LEN(0), &memory, sizeof memory);
    struct msghdr packet = {.msg_iov = &(struct iovec){&hello, sizeof hello},
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof rights};
    CHECK_EQ(sendmsg(raw_socket, &packet, 0), sizeof hello);
    for (size_t i = 0; i < 2; i++) {
        UNTIL(poll(&(struct pollfd){raw_socket, POLLIN, 0}, 1, 0) == 1, poll_events(1));
        packet.msg_controllen = sizeof rights;
        CHECK_EQ(recvmsg(raw_socket, &packet, 0), i == 0 ? sizeof hello.version : 0);
        CHECK_EQ(packet.msg_controllen, 0);
    }
    close(raw_socket);
    close(memory);
}

static void a_stranger_of_the_same_user_gets_no_memory(void)
{
    exchange_with(other);
    send_hello_unproved(SEGMENT_VERSION);
    exchange_with(other);
}

/* The peer has no shared memory, so the test can listen under its name. */
static void a_handshake_that_is_passed_on_to_tcp_earns_no_memory(void)
{
    const unsigned port = reserve_ports(1);
    weft_endpoint *const from = open_endpoint("providers=shm,tcp log=off"),
                         *to = open_endpoint("providers=tcp log=off ports=%u", port);
    const weft_peer peer = add_endpoint(from, to);
    const struct sockaddr_un name = name_of(from, peer);
    const struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0), far = socket(AF_INET, SOCK_STREAM, 0);
    uint16_t packet[2048] = {SEGMENT_VERSION};
    CHECK(bind(listener, (const struct sockaddr *)&name, NAME_SIZE) == 0 &&
          listen(listener, 1) == 0);
    CHECK(connect(far, (const struct sockaddr *)&address, sizeof address) == 0);
    CHECK_OK(weft_isend(from, peer, 0, 1, "x", 1, NULL, NULL));
    const int near = accept(listener, NULL, NULL);
    close(listener);
    CHECK_EQ(send(near, packet, 2, 0), 2);
    ssize_t length = recv(near, packet, sizeof packet, 0);
    CHECK(length > 2 && send(far, packet + 1, (size_t)length - 2, 0) == length - 2);
    length = recv(far, packet + 1, sizeof packet - 2, 0);
    CHECK(length > 100 && send(near, packet, (size_t)length + 2, 0) == length + 2); /* no refusal */
    CHECK_EQ(recv(near, packet, sizeof packet, 0), 0);
    close(near);
    close(far);
    CHECK_OK(weft_recv(to, WEFT_ANY_PEER, 0, 1, packet, 1, NULL));
    CHECK_OK(weft_close(from));
    CHECK_OK(weft_close(to));
}

static atomic_int until_unsealed, unsealed = -1;

/* Stands in front of glibc's, so that one segment could shrink under its peer. */
int fcntl64(int descriptor, int command, ...) /* NOLINT(readability-inconsistent-*) */
{
    va_list arguments;
    va_start(arguments, command);
    long argument = va_arg(arguments, long);
    va_end(arguments);
    if (command == F_ADD_SEALS && --until_unsealed == 0)
        unsealed = descriptor;
    if (command == F_ADD_SEALS && descriptor == unsealed)
        return 0;
    if (command == F_GET_SEALS && descriptor == unsealed)
        return SEALS; /* its owner does not notice */
    return (int)syscall(SYS_fcntl, descriptor, command, argument);
}

static void refuse_unsealed(int which)
{
    weft_endpoint *const from = open_endpoint("providers=shm,tcp log=off"),
                         *to = open_endpoint("providers=shm,tcp log=off");
    const weft_peer peer = add_endpoint(from, to);
    unsealed = -1;
    until_unsealed = which;
    deliver_word(from, peer, to, 1);
    const weft_peer_report report = report_of(from, peer);
    CHECK_TEXT(report.provider, "tcp");
    CHECK_EQ(report.epoch, 1);
    CHECK_OK(weft_close(from));
    CHECK_OK(weft_close(to));
}

/* The initiator's segment is made first. Had the other end opened its link, the epoch would rise.
 */
static void memory_that_could_fault_is_refused(void)
{
    refuse_unsealed(1);
    refuse_unsealed(2);
}

static void another_version_is_refused_with_both_named(void)
{
    char said[512] = "";
    const int saved = dup(STDERR_FILENO), capture = memfd_create("log", MFD_CLOEXEC);
    CHECK(dup2(capture, STDERR_FILENO) >= 0);
    send_hello_unproved(7);
    CHECK(dup2(saved, STDERR_FILENO) >= 0 && pread(capture, said, sizeof said - 1, 0) > 0);
    CHECK_TEXT(said, "by version 7, and this weft by version 3");
    exchange_with(other);
}

static void an_endpoint_with_no_slot_left_uses_tcp(void)
{
    enum { DESCRIPTORS = 4 * SLOTS };
    int raw_sockets[SLOTS];
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) == 0);
    weft_endpoint *const full = open_endpoint("providers=shm,tcp max_handshakes=2000 log=off");
    weft_endpoint *const roomy = open_endpoint("providers=shm,tcp log=off");
    const weft_peer peer = add_endpoint(full, roomy), back = add_endpoint(roomy, full);
    for (size_t i = 0; i < SLOTS; i++)
        raw_sockets[i] = connect_socket(roomy, back);
    UNTIL(counter(full, "links") == SLOTS, sleep_ms(1));
    deliver_word(full, peer, roomy, SLOTS);
    const weft_peer_report report = report_of(full, peer);
    CHECK_TEXT(report.provider, "tcp");
    CHECK_TEXT(report.passed_over, "too many local links");
    for (size_t i = 0; i < SLOTS; i++)
        close(raw_sockets[i]);
    CHECK_OK(weft_close(full));
    CHECK_OK(weft_close(roomy));
}

static void links_leave_the_last_descriptors_of_select_to_the_program(void)
{
    enum { LEFT = 16, LIMIT = 2 * FD_SETSIZE };
    static const char *const names[] = {"shm", "tcp"};
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}) == 0);
    for (size_t i = 0; i < COUNT(names); i++) {
        weft_endpoint *const from = open_endpoint("providers=%s", names[i]),
                             *to = open_endpoint("providers=%s", names[i]);
        const weft_peer peer = add_endpoint(from, to);
        int fillers[FD_SETSIZE], count = 0;
        do
            CHECK((fillers[count++] = open("/dev/null", O_RDONLY)) >= 0);
        while (fillers[count - 1] < FD_SETSIZE - LEFT - 1);
        deliver_word(from, peer, to, i);
        const weft_peer_report report = report_of(from, peer);
        CHECK_TEXT(report.provider, names[i]);
        for (int descriptor = FD_SETSIZE - LEFT; descriptor < FD_SETSIZE; descriptor++) {
            struct stat status;
            CHECK(fstat(descriptor, &status) < 0 || !S_ISSOCK(status.st_mode));
        }
        while (count > 0)
            close(fillers[--count]);
        CHECK_OK(weft_close(from));
        CHECK_OK(weft_close(to));
    }
}

static void a_bad_directory_is_explained(void)
{
    weft_endpoint *endpoint;
    CHECK_ERROR(weft_open("shm_directory=here", &endpoint), WEFT_ERR_SETTING, "absolute path");
    CHECK_ERROR(weft_open("shm_directory=/dev/null", &endpoint), WEFT_ERR_SETTING,
                "Not a directory");
}

#define STEPPED "log=off keeper=off"

const struct test_case segment_cases[] = {
    CASE(a_segment_is_made_on_demand_and_cannot_shrink, 2),
    CASE(rings_go_to_whoever_is_busy, 1, CASE_BARE),
    CASE(senders_asleep_on_a_full_fifo_are_woken, 7, 0, "spin=0", {"keeper=off"}),
    CASE(a_sender_killed_in_a_cell_blocks_nobody, 3, CASE_MORTAL, STEPPED " shm_single_copy=off"),
    CASE(a_sender_killed_in_a_ring_gives_it_up, 2, CASE_MORTAL, "log=off shm_single_copy=off",
         {NULL, "keeper=off"}),
    CASE(a_cell_that_is_too_long, 2, 0, STEPPED),
    CASE(a_cell_after_fragments_that_never_came, 2, 0, STEPPED),
    CASE(a_cell_that_follows_itself, 2, 0, STEPPED),
    CASE(a_cell_outside_the_fifo, 2, 0, STEPPED),
    CASE(a_cell_of_no_slot, 2, 0, STEPPED),
    CASE(a_fragment_that_is_too_long, 2, 0, STEPPED),
    CASE(a_ring_consumed_beyond_its_end, 2, 0, STEPPED),
    CASE(a_stranger_of_the_same_user_gets_no_memory, 2, 0, "log=off"),
    CASE(a_handshake_that_is_passed_on_to_tcp_earns_no_memory, 1, CASE_BARE),
    CASE(memory_that_could_fault_is_refused, 1, CASE_BARE),
    CASE(another_version_is_refused_with_both_named, 2, 0, "log=warn"),
    CASE(an_endpoint_with_no_slot_left_uses_tcp, 1, CASE_BARE),
    CASE(links_leave_the_last_descriptors_of_select_to_the_program, 1, CASE_BARE),
    CASE(a_bad_directory_is_explained, 1, CASE_BARE),
    {0},
};
