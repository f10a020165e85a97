/* Joining a job: how ranks learn each other's addresses. */
#pragma once

#include "base/launcher.h"
#include "endpoint/endpoint.h"
#include "message/engine.h"

enum { CARD_VERSION = 1, HOST_ID_SIZE = 8, JOB_SECRET_SIZE = 32 };

/* How long past the deadline rank 0 gets to say who is missing, or to finish if none is. */
#define MEETING_GRACE (2 * SECOND)
/* How often a wait looks for what no event tells of. */
#define GLANCE (50 * MILLISECOND)

/* What one rank tells the others: these fields in order, the length in two bytes. */
struct card {
    uint8_t version;
    uint8_t host[HOST_ID_SIZE]; /* equal for the ranks of one host */
    uint16_t length;
    uint8_t address[ADDRESS_BYTES_MAX];
};

/* One join. At a rendezvous the ranks meet on endpoints of their own, the rooms, so that the
 * program's sees no peer but the ranks. */
struct meeting {
    weft_endpoint *endpoint; /* the program's */
    weft_endpoint *room;
    struct server_name rendezvous;
    uint32_t rank, size;
    uint32_t serial; /* counts this process's joins through its launcher */
    uint64_t deadline;
    weft_job *job;
};

/* A guest sends CARD and gets TABLE, then sends READY and gets GO, so that nobody dials a rank that
 * has not yet numbered its peers. Rank 0 may answer FAILURE instead, and LATE asks it to. */
enum meeting_tag { TAG_CARD = 1, TAG_TABLE, TAG_READY, TAG_GO, TAG_LATE, TAG_FAILURE };
enum { CARD_MESSAGE_MAX = 8 + sizeof(struct card) };

/* join.c */
/* Closes the room, and keeps this thread's last error. */
void meeting_close(const struct meeting *meeting);
/* Fails if `weft run` has told of a rank that has ended. */
int meeting_check_notice(const struct meeting *meeting);
/* For a launcher's store: a name for `what` in this join, and the error at the deadline. */
struct phrase meeting_key(const struct meeting *meeting, const char *what);
int meeting_fail_late(const struct meeting *meeting);

/* card.c */
/* The address keeps the best candidates that fit in `capacity` bytes. */
void card_make(const struct meeting *meeting, struct card *card, size_t capacity);
void card_write(const struct card *card, struct writer *out);
/* Of a card of another version it reads only that. */
bool card_read(struct card *card, struct reader *in);
/* Says why the card of `rank` could not be read. */
int card_fail(const struct card *card, uint32_t rank);
/* Makes peers of a table of every rank's card, and fills in the job. */
int table_apply(const struct meeting *meeting, const uint8_t *table, size_t length);
int fail_intruder(void);

/* host.c and guest.c: rank 0's part, and every other's. Both close the room. */
int meeting_host(const struct meeting *meeting);
int meeting_attend(const struct meeting *meeting);

/* pmi.c and pmix.c. Each learns the rank and the size from its launcher. */
int join_by_pmi(struct meeting *meeting);
int join_by_pmix(struct meeting *meeting);

/* directory.c: makes peers of the ranks, without their addresses. */
struct pmix_client;
int directory_install(const struct meeting *meeting, const struct pmix_client *client,
                      const uint8_t secret[JOB_SECRET_SIZE]);

static inline int milliseconds_until(uint64_t deadline)
{
    const uint64_t now = clock_now();
    return now < deadline ? (int)MIN((deadline - now) / MILLISECOND + 1, INT32_MAX) : 0;
}

static inline const struct settings *settings_of(const weft_endpoint *endpoint)
{
    return &endpoint->base.settings;
}

static inline struct path *path_of(weft_endpoint *endpoint)
{
    return endpoint->path;
}
