/* The messages between `weft run` and its agent on one host, over ssh's standard streams. Nothing
 * here blocks. A failure to allocate ends the process, and so the job. */
#ifndef TOOLS_RUN_SSH_CHANNEL_H
#define TOOLS_RUN_SSH_CHANNEL_H

#include <event2/buffer.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

#include "../command.h"

/* The agent's first line, which ends with its version. A login script may print before it. */
#define BANNER "weft run agent "

enum {
    TICK_MS = RUNNING_TICK / MILLISECOND,
    CHUNK_MAX = 64 << 10, /* of a stream in one message */
    /* So much of a stream may be on its way. Both sides always read, so a slow reader of the
     * job's output neither fills memory nor holds up the other messages. */
    WINDOW = 4 * CHUNK_MAX,
};

enum message_kind {
    MESSAGE_PING = 1,
    MESSAGE_TAKEN, /* `value` bytes of the streams */
    /* To the agent: */
    MESSAGE_VARIABLE, /* NAME=VALUE */
    MESSAGE_ARGUMENT, /* the program, and then each of its arguments */
    MESSAGE_DIRECTORY,
    MESSAGE_TIMEOUT,  /* `value` milliseconds of silence, or 0 for no limit */
    MESSAGE_GRACE,    /* `value` milliseconds; `rank` is 1 for the grace after SIGTERM */
    MESSAGE_TERMINAL, /* our standard error is one */
    MESSAGE_PREPARE,  /* for `value` ranks from `rank` on; with a rendezvous, if that is settled */
    MESSAGE_START,    /* the rendezvous */
    MESSAGE_INPUT,    /* for rank 0; empty at the end */
    MESSAGE_NOTICE,   /* `rank` has ended */
    MESSAGE_SIGNAL,   /* `value` is a relayed_signal */
    MESSAGE_STOP,     /* `value` is a stop_reason */
    /* From it: */
    MESSAGE_READY,  /* `value` is the port that it has reserved; its SSH_CONNECTION */
    MESSAGE_OUTPUT, /* of `rank`, whose descriptor `value` is 1 or 2 */
    MESSAGE_ENDED,  /* a struct ending, with the status in `value` */
};

/* Signals' numbers differ between architectures. */
enum relayed_signal { RELAYED_USR1, RELAYED_USR2, RELAYED_STOP, RELAYED_CONT };
/* A second stop counts only if it is further down this list. */
enum stop_reason { STOP_NONE, STOP_SUCCEEDED, STOP_FAILED, STOP_TERMINATED, STOP_HURRIED };

struct message {
    uint32_t kind, rank;
    int32_t value;
    uint32_t length;
    uint64_t time;     /* by the sender's clock; 0 stands for now */
    const char *bytes; /* on receipt there is a terminator too */
};

struct ssh_channel {
    int in, out;
    struct evbuffer *received, *unsent;
    char *body; /* of the last message */
    uint64_t last_heard, last_sent;
    uint64_t silent_since;    /* by running_time() */
    bool ended;               /* nothing more will come */
    bool garbled;             /* because what came made no sense */
    uint32_t in_flight, owed; /* bytes of the streams: sent and not yet taken, and the reverse */
};

void *must_have(void *memory) __attribute__((returns_nonnull));

void ssh_channel_open(struct ssh_channel *channel, int in, int out);
void ssh_channel_close(struct ssh_channel *channel);

void ssh_channel_send(struct ssh_channel *channel, struct message message);
void ssh_channel_send_text(struct ssh_channel *channel, enum message_kind kind, const char *text);
/* Sends a ping if one is due, and with `has_room`, word of what has been received. */
void ssh_channel_keep_up(struct ssh_channel *channel, bool has_room);

/* Before and after a poll(). */
void ssh_channel_watch(const struct ssh_channel *channel, struct pollfd watched[2]);
void ssh_channel_move(struct ssh_channel *channel, const struct pollfd watched[2]);

/* The next whole message, which lasts until the next call. */
bool ssh_channel_receive(struct ssh_channel *channel, struct message *message);

#endif
