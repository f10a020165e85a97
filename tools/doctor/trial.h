/* The near end of --certify: an endpoint with one provider, and its operations on one mirror. After
 * the first failure all these calls do nothing, so a check need not test each step. */
#ifndef DOCTOR_TRIAL_H
#define DOCTOR_TRIAL_H

#include "mirror.h"

struct trial {
    weft_endpoint *endpoint;
    weft_peer peer;
    weft_key key; /* of the mirror's region */
    const char *provider;
    double patience;
    const char *error; /* the first failure */

    size_t awaited;           /* events and answers */
    weft_event answer, event; /* the latest answer, and the event of which this is the context */
    uint64_t sent, received;  /* bytes of data, which the provider must have carried */
    uint64_t seed;
    uint8_t out[MIRROR_SIZE], in[MIRROR_SIZE]; /* an answer's data goes to `in` */
};

/* trial.c */
struct trial *trial_open(const char *settings, const char *provider, const char *address,
                         double timeout);
void trial_close(struct trial *trial);
/* Fails the trial unless it holds. */
void require(struct trial *trial, bool holds, const char *what);
/* Takes the status of a call that starts an operation, whose context is NULL or `event`. */
void started(struct trial *trial, int status);
#define START(trial, call) ((trial)->error ? (void)0 : started(trial, call))
/* Waits until all that was started has ended. */
void finish(struct trial *trial);
/* Sends the first `length` bytes of `out` with the request, and waits for the answer and all else.
 */
void ask_mirror(struct trial *trial, enum request request, uint64_t immediate, size_t length);
/* Puts bytes in `out` that no earlier call has. */
void fill(struct trial *trial, size_t length);
void compare(struct trial *trial, const uint8_t *got, const uint8_t *wanted, size_t length);

/* checks.c */
/* In the order in which they must run; NULL past the last. */
const char *check_name(size_t index);
/* Returns fields for the certificate, and {"error"} if the check has failed. */
json_t *check_run(struct trial *trial, const char *name);

#endif
