/* JSON messages between rank 0 and the others, over the endpoint that has joined the job. */
#ifndef DOCTOR_CONTROL_H
#define DOCTOR_CONTROL_H

#include <weft.h>

#include "support.h"

struct control {
    weft_endpoint *endpoint;
    weft_job job;
    double timeout; /* how long a path may be silent, in seconds */
};

/* These return a weft_status, and on failure leave the words in `why`. */
int control_send(const struct control *control, weft_peer to, const json_t *message,
                 const char **why);
/* `timeout_ms` is for the message to begin, and may be WEFT_FOREVER. */
int control_receive(const struct control *control, weft_peer from, int timeout_ms, json_t **message,
                    const char **why);

/* Dials a rank that may be unable to dial us. A failure comes as an event. */
void control_call(const struct control *control, weft_peer to);
/* Waits briefly for anyone's message to begin, and says whose it is. */
bool control_sender(const struct control *control, weft_peer *from);

#endif
