/* What the key-value store's server and clients agree on. ../../service.md explains both. */
#ifndef KV_PROTOCOL_H
#define KV_PROTOCOL_H

#include <stdint.h>
#include <weft.h>

enum { CHANNEL_REQUEST = 0, CHANNEL_REPLY = 1 };
enum { NAME_SIZE = 64, VALUE_MAX = 4 << 20 };

/* A request is an active message, whose tag is the command. A client has one open at a time. */
enum command { COMMAND_SET = 1, COMMAND_GET = 2 };

/* In the host's byte order. */
struct request {
    weft_key
        region; /* the client's buffer, which the server reads for a set and writes for a get */
    uint64_t length; /* of the value to set */
    char name[NAME_SIZE];
};

/* A reply is an empty tagged message. Its tag is the answer, and its immediate data the length. */
enum answer { ANSWER_OK = 1, ANSWER_MISSING = 2, ANSWER_NO_ROOM = 3 };

#endif
