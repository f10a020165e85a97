/* A rank's view of its own segment. */
#pragma once

#include "segment.h"

/* -1 if it has none. */
int segment_descriptor(void);
struct segment *own_segment(void);
size_t cells_held(const struct segment *segment);
