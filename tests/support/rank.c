/* The life of one rank: setting up, notes to and from the others, and the closing checks. */
#include "internal.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

enum { INBOX_MAX = 64 };

weft_endpoint *ep;
uint32_t me, ranks, other;

static int from_driver, to_driver;
static struct note inbox[INBOX_MAX];
static size_t inbox_count;

int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_ms(int duration)
{
    for (int64_t end = now_ms() + duration, left = duration; left > 0; left = end - now_ms())
        poll(NULL, 0, (int)left);
}

int patience_ms(void)
{
    return harness_options.patience * 1000;
}

/* A note orders this thread and the progress thread by way of another process, which
 * ThreadSanitizer cannot see. Taking the endpoint's lock shows it the same order. */
static void show_order_to_sanitizer(void)
{
    char text[1];
    if (THREAD_SANITIZED && ep)
        weft_describe(ep, text, sizeof text);
}

void tell(uint32_t to, const char *text)
{
    show_order_to_sanitizer();
    CHECK(note_write(to_driver, to, text));
}

void tell_number(uint32_t to, uint64_t number)
{
    char text[32];
    (void)snprintf(text, sizeof text, "%" PRIu64, number);
    tell(to, text);
}

static bool take_note(uint32_t from, struct note *note)
{
    for (size_t i = 0; i < inbox_count; i++) {
        if (inbox[i].party == from) {
            *note = inbox[i];
            memmove(&inbox[i], &inbox[i + 1], (--inbox_count - i) * sizeof inbox[0]);
            return true;
        }
    }
    return false;
}

static void fetch_note(bool polling)
{
    struct pollfd input = {from_driver, POLLIN, 0};
    if (poll(&input, 1, polling ? 0 : 1000) > 0)
        CHECK(inbox_count < INBOX_MAX && note_read(from_driver, &inbox[inbox_count++]));
    else if (polling)
        poll_events(1);
}

static const char *await_note(uint32_t from, bool polling)
{
    static struct note note;
    UNTIL(take_note(from, &note), fetch_note(polling && ep));
    show_order_to_sanitizer();
    return note.text;
}

const char *hear(uint32_t from)
{
    return await_note(from, false);
}

const char *hear_polling(uint32_t from)
{
    return await_note(from, true);
}

uint64_t hear_number(uint32_t from)
{
    return strtoull(hear(from), NULL, 10);
}

void meet(void)
{
    tell(NOTE_MEET, "");
    hear(NOTE_MEET);
}

void meet_polling(void)
{
    tell(NOTE_MEET, "");
    hear_polling(NOTE_MEET);
}

void die(void)
{
    tell(NOTE_DYING, "");
    kill(getpid(), SIGKILL);
    abort();
}

void await_death(uint32_t victim)
{
    CHECK_TEXT(hear(victim), "dead");
}

void outlive_rank(void)
{
    struct note note;
    close(to_driver);
    while (note_read(from_driver, &note))
        continue;
    _exit(0);
}

void close_early(void)
{
    check_carried();
    weft_endpoint *closing = ep;
    ep = NULL;
    CHECK_OK(weft_close(closing));
}

static void open_and_add_peers(const struct test_case *test)
{
    char ports[32] = "";
    if (test->flags & CASE_MORTAL && me == 0)
        tell_number(1, reserve_ports(1));
    if (test->flags & CASE_MORTAL && me == 1) {
        unsigned port = (unsigned)hear_number(0);
        (void)snprintf(ports, sizeof ports, "ports=%u-%u", port, port);
    }
    ep = open_endpoint("%s %s %s", test->settings ? test->settings : "",
                       test->only[me] ? test->only[me] : "", ports);

    char address[WEFT_ADDRESS_MAX];
    CHECK_OK(weft_address(ep, address));
    for (uint32_t rank = 0; rank < ranks; rank++)
        tell(rank, address);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        weft_peer peer;
        CHECK_OK(weft_peer_add(ep, hear(rank), &peer));
        CHECK_EQ(peer, rank);
    }
    meet(); /* an early connect would take the next peer number */
}

int rank_main(const struct test_case *test, uint32_t rank)
{
    me = rank;
    ranks = test->ranks;
    other = me == 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(3 * (unsigned)harness_options.patience); /* behind a prefix, the driver cannot end us */
    (void)signal(SIGPIPE, SIG_DFL);
    from_driver = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    to_driver = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    CHECK(from_driver >= 0 && to_driver >= 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);

    if (!(test->flags & CASE_BARE))
        open_and_add_peers(test);
    test->run();
    meet_polling();
    if (ep) {
        poll_events(0);
        close_early();
    }
    operations_end();
    return 0;
}
