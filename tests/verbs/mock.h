/* A core that only records, so that one process can drive both ends of the provider's links. */
#pragma once

#include <weft/provider.h>

enum { ENDS_MAX = 64 };

struct end {
    struct side *side;
    struct weft_link *link;
    size_t sent, received; /* of a stream in which each byte follows from its position */
    bool blocked, down;
    int error;
    unsigned copies;
    int copy_error;
};

struct side {
    struct weft_core core;
    void *self;
    const char *device;
    bool stopped; /* it gets no progress */
    size_t memory;
    char why[1024];
    struct end ends[ENDS_MAX];
    size_t end_count;
};

extern const struct weft_provider weft_provider;
extern struct side sides[3];

/* Opens the sides on rxe0, rxe1 and rxe1. */
void sides_open(void);
/* Checks that they gave back all their memory. */
void sides_close(void);
struct end *join(struct side *from, struct side *to, struct end **other);
void hang_up(struct end *end, bool abrupt);
/* Offers the stream's next bytes up to position `total`, unless the link is blocked. */
void feed(struct end *end, size_t total);
/* Gives each side one progress, and sleeps if all are idle. Fails the test after a minute. */
void turn(void);
uint8_t byte_at(size_t position);
