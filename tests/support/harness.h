/* Tests that run as several processes. The driver, a cmocka program, starts itself again as the
 * ranks of each case. Every rank runs the case's function, with its endpoint open in `ep` and the
 * ranks added as peers 0 to ranks-1, none of them connected yet.
 *
 * After the function, the harness checks that every operation completed exactly once, that the
 * expected provider carried at least the bytes that they moved, and that the endpoint closes. */
#ifndef HARNESS_H
#define HARNESS_H

#include "check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define OPTIONS(...) (&(weft_options){.struct_size = sizeof(weft_options), __VA_ARGS__})

/* ---- Cases: driver.c ---- */

enum { RANKS_MAX = 9 };

enum case_flag {
    CASE_BARE = 1 << 0, /* the case opens its own endpoints */
    CASE_MORTAL =
        1 << 1, /* rank 1 will die; rank 0 holds its port, so no other process answers there */
    CASE_HUGE = 1 << 2,   /* needs many GiB of memory */
    CASE_FAULTS = 1 << 3, /* needs the preloaded faults */
    CASE_CGROUP = 1 << 4, /* needs own_cgroup() */
};

struct test_case {
    const char *name;
    void (*run)(void);
    uint32_t ranks;
    uint32_t flags;
    const char *settings;        /* of every rank, on top of the environment */
    const char *only[RANKS_MAX]; /* of one rank, in addition */
};
#define CASE(function, ...)                                                                        \
    {                                                                                              \
#function, function, __VA_ARGS__                                                           \
    }

/* The folder of this process's cgroup v2, or NULL unless groups can be made in it. */
const char *own_cgroup(void);

/* `groups` ends with NULL, and each group with a case that has no name. */
int harness_main(int argc, char **argv, const struct test_case *const *groups);

/* ---- This rank, and words with the others that bypass weft: rank.c ---- */

extern weft_endpoint *ep;
extern uint32_t me, ranks;
extern uint32_t other; /* 1 for rank 0, and 0 for the rest */

void tell(uint32_t to, const char *text);
void tell_number(uint32_t to, uint64_t number);
/* These wait without calling weft, as a rank that computes would. The text lasts until the next. */
const char *hear(uint32_t from);
uint64_t hear_number(uint32_t from);
void meet(void); /* a barrier of the ranks still running */
/* These poll the endpoint while they wait. */
const char *hear_polling(uint32_t from);
void meet_polling(void);

_Noreturn void die(void); /* by SIGKILL */
void await_death(uint32_t victim);
/* In a forked child: lets the driver see the rank end, and stays until the case is over. */
_Noreturn void outlive_rank(void);

/* Checks the provider's counts and closes `ep`, ahead of the harness. */
void close_early(void);

int64_t now_ms(void);
void sleep_ms(int duration);
int patience_ms(void); /* how long anything that must happen may take */

/* Repeats `step` until `condition` holds, and fails if patience runs out. */
#define UNTIL(condition, step)                                                                     \
    for (int64_t until_end = now_ms() + patience_ms(); !(condition); step)                         \
    (now_ms() < until_end ? (void)0 : FAIL("gave up waiting for %s", #condition))

/* ---- Bytes that show where they belong: pattern.c ---- */

enum { BLANK = 0xee, GUARD = 64 };

/* A message's bytes follow from its tag and length, so a receiver can check any message. */
uint64_t seed_of(uint64_t tag, size_t length);
void pattern_fill(void *buffer, size_t length, uint64_t seed);
void pattern_check(const void *buffer, size_t length, uint64_t seed);
uint8_t *pattern_new(size_t length, uint64_t seed);
/* BLANK throughout, and for GUARD bytes beyond. */
uint8_t *blank_new(size_t length);
void blank_check(const void *buffer, size_t length);

/* ---- Operations on `ep`: operation.c ---- */

/* The context of an operation. It lives to the end of the case, so a second event is caught. */
struct op {
    bool done;
    weft_event event;
    char *error; /* weft_last_error(), if it failed */
    uint8_t *buffer;
    size_t length;
    struct op *older;
};

struct op *op_new(void);
struct op *start_send(weft_peer peer, uint32_t channel, uint64_t tag, size_t length,
                      const weft_options *options);
struct op *start_recv(weft_peer peer, uint32_t channel, uint64_t tag, size_t capacity,
                      const weft_options *options);
const weft_event *await(struct op *op);
const weft_event *finish(struct op *op, enum weft_event_kind kind, int status);
void finish_send(struct op *op);
/* Checks the event, the bytes and the guard. A `length` above the capacity expects truncation. */
void finish_recv(struct op *op, weft_peer peer, uint64_t tag, size_t length);
/* Checks that it ended with a peer error, and that the event and the explanation name the peer. */
void finish_lost(struct op *op, weft_peer peer);

/* Blocking calls, checked likewise. Any thread may use them. */
void send_checked(weft_peer peer, uint32_t channel, uint64_t tag, size_t length);
void recv_checked(weft_peer peer, uint32_t channel, uint64_t tag, size_t length);
/* One message each way, on a channel of its own; the lower rank speaks first. */
void exchange_with(weft_peer peer);

int poll_events(int timeout_ms); /* one weft_poll(); returns its count */
void poll_for(int duration_ms);
void dispatch(const weft_event *event); /* for events that a case polled itself */
/* Notices and peer events that have been polled and not yet taken. */
size_t count_events(enum weft_event_kind kind, weft_peer peer);
weft_event take_event(enum weft_event_kind kind, weft_peer peer);

/* Ranks 0 and 1, both with keeper=off, call one of these each, and take turns to poll until
 * `watched` changes. That leaves a transfer which is larger than the link's buffers unfinished. */
void advance_until_landing(const uint8_t *watched, size_t length);
void advance_for_peer(void);

/* Adds to what the provider must have carried, for data that no event of a struct op reports. */
void expect_carried(weft_peer peer, size_t sent, size_t received);
/* The same at the target of puts and gets, unless the provider does those without its knowledge. */
void expect_served(weft_peer peer, size_t sent, size_t received);
void check_carried(void);
bool is_peer_error(int status);

/* ---- Any endpoint: endpoint.c ---- */

weft_endpoint *open_endpoint(const char *format, ...) __attribute__((format(printf, 1, 2)));
weft_peer add_endpoint(weft_endpoint *endpoint, weft_endpoint *peer);
weft_peer_report report_of(weft_endpoint *endpoint, weft_peer peer);
const char *describe(weft_endpoint *endpoint); /* lasts until the next call */
uint64_t counter(weft_endpoint *endpoint, const char *name);
size_t size_setting(weft_endpoint *endpoint, const char *name);
uint16_t port_of(weft_endpoint *endpoint);
/* Passes a checked message between two endpoints of this process, through the expected provider.
 * Returns the sender's number at the receiver. */
weft_peer deliver(weft_endpoint *from, weft_peer peer, weft_endpoint *to);

/* ---- Ports: port.c ---- */

/* Holds consecutive loopback ports until the process ends, and returns the first. weft can listen
 * on them, but the kernel gives them to nobody else, and neither does this function. */
uint16_t reserve_ports(unsigned count);

#endif
