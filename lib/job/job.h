/* Joining a job: how ranks learn each other's addresses. */
#pragma once

#include "endpoint/endpoint.h"

enum { HOST_ID_SIZE = 8 };

/* How long past the deadline rank 0 gets to say who is missing, or to finish if none is. */
#define MEETING_GRACE (2 * SECOND)

/* What one rank tells the others. */
struct card {
    uint8_t host[HOST_ID_SIZE]; /* equal for the ranks of one host */
    uint16_t length;
    uint8_t address[ADDRESS_BYTES_MAX];
};

/* The ranks meet on endpoints of their own, so that the program's sees no peer but the ranks. */
struct meeting {
    weft_endpoint *endpoint; /* the program's */
    weft_endpoint *room;
    struct server_name rendezvous;
    uint32_t rank, size;
    uint64_t deadline;
    weft_job *job;
};

/* A guest sends CARD and gets TABLE, then sends READY and gets GO, so that nobody dials a rank that
 * has not yet numbered its peers. Rank 0 may answer FAILURE instead, and LATE asks it to. */
enum meeting_tag { TAG_CARD = 1, TAG_TABLE, TAG_READY, TAG_GO, TAG_LATE, TAG_FAILURE };
enum { CARD_MESSAGE_MAX = 8 + sizeof(struct card) };

/* join.c. Keeps this thread's last error. */
void meeting_close(const struct meeting *meeting);

/* card.c */
void card_make(const struct meeting *meeting, struct card *card);
void card_write(const struct card *card, struct writer *out);
bool card_read(struct card *card, struct reader *in);
/* Makes peers of a table of every rank's card, and fills in the job. */
int table_apply(const struct meeting *meeting, const uint8_t *table, size_t length);

/* host.c and guest.c: rank 0's part, and every other's. Both close the room. */
int meeting_host(const struct meeting *meeting);
int meeting_attend(const struct meeting *meeting);

static inline int milliseconds_until(uint64_t deadline)
{
    const uint64_t now = clock_now();
    return now < deadline ? (int)MIN((deadline - now) / MILLISECOND + 1, INT32_MAX) : 0;
}

static inline const struct settings *settings_of(const weft_endpoint *endpoint)
{
    return &endpoint->engine.base.settings;
}

static inline struct path *path_of(weft_endpoint *endpoint)
{
    return &endpoint->engine.sessions.path;
}
