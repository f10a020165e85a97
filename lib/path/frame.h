/* What every frame on a link begins with. docs/wire-format.md gives the layouts. */
#pragma once

#include "base/frame.h"

enum { WIRE_VERSION = 1 };

/* A frame is a head, which the core reads, and a payload, which lands in the user's memory. */
enum {
    HANDSHAKE_HEAD_MAX = 2048,
    HEAD_MAX = 64 << 10,
};

enum frame_kind {
    FRAME_HELLO = 1,
    FRAME_WELCOME = 2,
    FRAME_PROOF = 3,
    FRAME_REFUSAL = 4,
    FRAME_ATTACH = 5,
    FRAME_PROBE = 6,
    FRAME_ECHO = 7,
    FRAME_OFFER = 8,
    FRAME_ANSWER = 9,
    FRAME_RAIL = 10,
    FRAME_CALL = 11,
    FRAME_RECORDS = 16,
    FRAME_ACK = 17,
    FRAME_CHUNK = 18,
    FRAME_PARK = 19,
};
