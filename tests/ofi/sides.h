/* Stands in for the core, so that a test drives several providers by hand in one process. */
#pragma once

#include <weft/provider.h>

extern const struct weft_provider weft_provider;

struct side {
    struct weft_core core;
    void *self;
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

extern char last_failure[1024];

/* Sets EFA_MOCK, and the setting ofi_fabric. */
void use_card(const char *words, const char *fabric);
struct side *side_open(void);
/* Ends the links and closes the sides; a cmocka teardown. */
int sides_close(void **state);
/* Makes both ends, and returns the first; the second follows it. */
struct end *link_sides(struct side *one, struct side *other);
void end_disconnect(struct end *end, bool abrupt);
/* Offers the stream up to `total` bytes, unless the end is blocked. */
void end_send(struct end *end, size_t total);
/* Lets every side progress once; fails a test that has run for too long. */
void step(void);
uint8_t pattern_at(size_t offset);
