/* What makes a key. */
#pragma once

/* Whoever is asked to prove a key can guess at it offline. */
enum { KEY_LENGTH_MIN = 16 };

#define KEY_TOO_SHORT                                                                              \
    "has fewer than 16 characters, so it could be guessed. Make one with `weft keygen`"
