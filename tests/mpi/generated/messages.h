/* What the point-to-point families share. */
#ifndef TESTS_MPI_GENERATED_MESSAGES_H
#define TESTS_MPI_GENERATED_MESSAGES_H

#include "buffers.h"

/* Their dimensions begin with these. */
enum { TYPE = FIRST_OWN_DIMENSION, SIZE, FROM, INTO, ROUTE, FIRST_MESSAGE_DIMENSION };
#define MESSAGE_DIMENSIONS                                                                         \
    JOB_DIMENSIONS, DIMENSION("type", elements), DIMENSION("size", sizes),                         \
        DIMENSION("from", layouts), DIMENSION("into", layouts), DIMENSION("to", routes)
extern const char *const sizes[];

enum match { EXACT, ANY_SOURCE, ANY_TAG, ANY_SOURCE_AND_TAG };
extern const char *const matches[];
/* How long the receive is, against the message. */
enum room { SAME_LENGTH, LONGER, TRUNCATING };
extern const char *const rooms[];

enum { TAG = 5 };

struct transfer {
    MPI_Comm comm;           /* the case's own, so that nothing is left over for the next */
    int destination, source; /* this rank's, or NOBODY */
    int asked_source, asked_tag;
    int elements; /* in a message */
    struct buffer out, in;
};

bool constrain_transfer(int *choice, enum room room);
struct transfer open_transfer(const int *choice, enum match match, enum room room);
void close_transfer(struct transfer *transfer);
/* The bytes of each message differ by sender and by round. */
void fill_message(struct transfer *transfer, int round);
void check_envelope(const struct transfer *transfer, const MPI_Status *status, bool has_length);
/* `error` is what the call that completed the receive returned. */
void check_message(struct transfer *transfer, int round, int error, const MPI_Status *status);

#endif
