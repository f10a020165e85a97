/* Stands in for the core, so that one process drives both ends of an offering provider's links. */
#pragma once

#include <weft/provider.h>

struct side {
    struct weft_core core;
    uint64_t registrations;
    void *self;
    const char *setting, *value;
    bool stopped; /* it gets no progress */
};

/* What one end of a link has seen. Every stream is the same pattern, checked as it arrives. */
struct end {
    struct side *side;
    struct weft_link *link;
    size_t sent, received;
    bool blocked, down;
    int error;
    size_t copies;
    int copy_error;
};

extern char last_failure[1024], last_warning[1024];

/* Gives a number to the sides that open from now to sides_close(). */
void sides_set(const char *setting, uint64_t number);
/* Opens the provider with one setting; the others are unset, but for sides_set(). */
struct side *side_open(const char *setting, const char *value);
/* Ends its links abruptly first. */
void side_close(struct side *side);
/* A cmocka teardown, which fails unless all memory has come back. */
int sides_close(void **state);
struct end *end_adopt(struct side *side, struct weft_link *link);
/* It has only the GUID. */
struct weft_route route_to(const struct side *side);
/* Makes both ends, and returns the first; the second follows it. */
struct end *link_sides(struct side *one, struct side *other);
void end_disconnect(struct end *end, bool abrupt);
/* Offers the stream up to `total` bytes, unless the end is blocked. */
void end_send(struct end *end, size_t total);
/* Sends until `to` has received `total` bytes. */
void end_carry(struct end *from, const struct end *to, size_t total);
/* Copies and waits. Returns 0 or an errno, however it was reported. */
int end_copy(struct end *end, void *local, const struct weft_exposure *target, bool write,
             size_t offset, size_t length);
/* Lets every side progress once, and sleeps if all are idle. Fails a test that has run too long. */
void step(void);
uint8_t pattern_at(size_t offset);
double seconds_now(void);
/* How much memory RDMA devices hold for this process. */
size_t pinned_kib(void);
