/* A rank's view of its own inbox. */
#pragma once

#include "inbox.h"

/* -1 if it has none. */
int inbox_descriptor(void);
struct inbox *own_inbox(void);
size_t cells_held(const struct inbox *inbox);
