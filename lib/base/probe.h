/* Asking the kernel whether memory can be touched, since weft handles no SIGSEGV or SIGBUS. */
#pragma once

#include <stdbool.h>

#include "base/span.h"
#include "base/text.h"

enum probe { PROBE_READ, PROBE_WRITE };

/* Descriptors that are opened on first use, and 0 until then. */
struct prober {
    int maps; /* -1 if the kernel cannot be asked about mappings */
    int pipe[2];
};

/* Whether the bytes from `from` up to `to` can be read or written. To probe for writing may write
 * some of them, with the values that they had. */
bool probe_span(struct prober *prober, struct span span, uint64_t from, uint64_t to,
                enum probe probe);
/* The cause and the cure, after a probe has failed. */
COLD struct phrase probe_phrase(const struct iovec *parts, enum probe probe);
void prober_close(struct prober *prober);

static inline bool probe_parts(struct prober *prober, const struct iovec *parts, uint64_t length,
                               enum probe probe)
{
    return probe_span(prober, (struct span){.parts = parts}, 0, length, probe);
}
