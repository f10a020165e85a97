/* A peer that speaks stored frames to a real endpoint, through providers of the test's
 * own. One script serves both sides: a frame is played if it is the stand-in's, and expected if it
 * is the endpoint's. */
#pragma once

#include <weft/provider.h>

#include "stored.h"

enum side { LOW, HIGH }; /* by GUID */
enum { PEER = 0, ZERO_COPY_FROM = 100 };

struct options {
    uint32_t abilities; /* of its links */
    bool probes;        /* it asks for a probe */
    bool offers;        /* it has a provider by offer too */
};

extern weft_endpoint *ep;
extern enum side real; /* the endpoint's */

/* Puts a table into the module of that number, 0 or 1, and returns its path. */
const char *module_with(int number, const void *table, size_t size);
extern const struct weft_provider stand_in_provider;

/* Opens `ep`, and link 0 to it. */
void stand_in_knock(void);
/* The same, and shakes hands. */
void stand_in_connect(enum side endpoint_side, struct options options);
/* The same, and attaches the session. */
void stand_in_attach(enum side endpoint_side, struct options options);
/* Shakes hands on link 1, for a rail. */
void stand_in_connect_rail(void);
void stand_in_end(void);

/* The frame of that name in frames.txt passes from one side to the other. */
void pass_on(int link, enum side from, const char *name);
void pass(enum side from, const char *name);
void play_bytes(const void *bytes, size_t length);
/* The endpoint has nothing to say but acknowledgements. */
void expect_silence(void);
void expect_disconnect(void);

/* A stored word. One that is not yet known is made up. */
uint64_t word(const char *name);
void set_word(const char *name, uint64_t value);

/* The endpoint's next event, other than the peer's joining. */
weft_event expect_event(enum weft_event_kind kind, int status);
/* Checks the copy that the endpoint has started, ends it with `error`, and returns its memory. */
void *end_copy(bool write, uint64_t offset, size_t length, int error);
