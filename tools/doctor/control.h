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
/* From rank 0 it waits for as long as that has a pulse. Any other's message must have begun. */
int control_receive(const struct control *control, weft_peer from, json_t **message,
                    const char **why);

/* A rank's progress thread serves a get however long an order takes, unless the process is stopped.
 * The first returns the key of this rank's pulse, which the others take as `pulse`. */
weft_key control_offer_pulse(const struct control *control);
int control_feel_pulse(const struct control *control, weft_peer of, weft_key pulse,
                       const char **why);
/* Receives the reply to an order, for as long as the rank has a pulse and the order may take. */
int control_await_reply(const struct control *control, weft_peer from, weft_key pulse,
                        json_t **message, const char **why);

/* Connects to a rank that may be unable to connect to us. A failure comes as an event. */
void control_call(const struct control *control, weft_peer to, weft_key pulse);
/* Tells a rank that the goodbye which follows is in order. */
void control_dismiss(const struct control *control, weft_peer rank);
bool control_was_dismissed(const struct control *control);
/* Waits briefly for anyone's message to begin, and says whose it is. */
bool control_sender(const struct control *control, weft_peer *from);

#endif
