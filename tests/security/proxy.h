/* A TCP proxy on loopback, on a thread of its own, that records and can alter what it carries. */
#pragma once

#include "harness.h"

enum alteration { FLIP_A_BIT, DROP_A_BYTE, DROP_A_READ, REPLAY_A_READ, LENGTHEN_A_RECORD };

/* Returns the port that leads to `target`. */
uint16_t proxy_start(uint16_t target);
void proxy_stop(void);
/* Alters, once, the read that holds the client's byte after `skip` more. */
void proxy_alter(enum alteration alteration, size_t skip);
bool proxy_has_altered(void);
/* Whether those bytes have passed, in either direction. */
bool proxy_saw(const void *bytes, size_t length);
/* Copies the first read that it has passed on, and returns its length. */
size_t proxy_first_read(uint8_t *bytes, size_t capacity);
