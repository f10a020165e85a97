/* The bootstrap behind weft_join: how the ranks of a job learn each other's addresses. */
#pragma once

#include "base/base.h"
#include "endpoint/hooks.h"

enum { ADDRESS_RECORD_VERSION = 2, HOST_ID_SIZE = 8, JOB_SECRET_SIZE = 32, TABLE_ID_SIZE = 16 };

/* Time allowed past the deadline for the root to name the missing ranks, or to finish. */
#define BOOTSTRAP_GRACE (2 * SECOND)
/* No event announces the exit notice of `weft run`, so waits poll for it. */
#define EXIT_CHECK_INTERVAL (50 * MILLISECOND)

/* What one rank publishes. On the wire: these fields, in order. */
struct address_record {
    uint8_t version;
    uint8_t host[HOST_ID_SIZE]; /* equal for the ranks of one host */
    uint16_t length;
    uint8_t address[ADDRESS_BYTES_MAX];
};

/* Every rank's address. rank_table.c has the layout. */
struct rank_table {
    uint8_t *bytes; /* from malloc, unless they are mapped */
    size_t length;
    bool mapped;
};

struct rank_entry {
    uint64_t offset; /* of its address in the table */
    uint16_t length;
    uint32_t local_rank, local_size;
    uint32_t next_local; /* the next rank of its host, or WEFT_NO_RANK */
};

/* Where the other ranks of a host find the table. */
struct table_share {
    int file;
    size_t length; /* of the location; 0 if the table is not shared */
    uint8_t location[16 + TABLE_ID_SIZE];
};

/* One call of weft_join. */
struct bootstrap {
    weft_endpoint *endpoint; /* the program's */
    const struct settings *settings;
    /* A second endpoint for the rendezvous, so that the program's has no peers but the ranks. */
    weft_endpoint *control;
    struct server_name rendezvous;
    uint32_t rank, size;
    uint32_t serial; /* counts this process's joins through its launcher */
    uint64_t deadline;
    weft_job *job;
    bool by_launcher; /* the addresses travel through PMI or PMIx, which do not encrypt */
};

/* At a rendezvous, rank 0 is the root. Every other rank sends RECORD and gets the table, then sends
 * READY and gets GO, so that nobody connects to a rank that has not yet numbered its peers.
 *
 * Only the first rank of each host gets TABLE. Its READY says where it shares the table, and the
 * root passes that on to the host's other ranks as LOCATION. One that cannot open it sends FETCH.
 *
 * The root may answer FAILURE instead. A rank whose deadline has passed sends LATE to ask for that.
 */
enum bootstrap_tag {
    TAG_RECORD = 1,
    TAG_TABLE,
    TAG_READY,
    TAG_GO,
    TAG_LATE,
    TAG_FAILURE,
    TAG_LOCATION,
    TAG_FETCH
};
enum {
    PROCESS_ID_SIZE = 12,
    RECORD_MESSAGE_MAX = 8 + sizeof(struct address_record) + PROCESS_ID_SIZE
};

/* Beside its record a rank sends an active message, with its rank as the tag, to ask whether the
 * join is still open. Such a message needs no thread of the program to answer it once the join is
 * over. */
enum { CHANNEL_QUESTIONS = 1, JOIN_OVER_SIZE = 1 + PROCESS_ID_SIZE };
enum join_state { JOIN_UNKNOWN, JOIN_OPEN, JOIN_OVER };

/* The ways to join. The first two open and close the control endpoint. The others set the rank and
 * size. */
int join_as_root(struct bootstrap *bootstrap);
int join_as_non_root(struct bootstrap *bootstrap);
int join_by_pmi(struct bootstrap *bootstrap);
int join_by_pmix(struct bootstrap *bootstrap);

/* pmix_directory.c: makes peers of the ranks, whose addresses are then fetched on first use. */
struct pmix_client;
int pmix_directory_install(const struct bootstrap *bootstrap, const struct pmix_client *client,
                           const uint8_t secret[JOB_SECRET_SIZE]);

/* record.c */
/* The address keeps the best candidates that fit in `capacity` bytes. */
void address_record_make(const struct bootstrap *bootstrap, struct address_record *record,
                         size_t capacity);
void address_record_write(const struct address_record *record, struct writer *out);
/* Of a record of another version, it reads only the version. */
bool address_record_read(struct address_record *record, struct reader *in);
/* Explains why the record of `rank` could not be read. */
int address_record_fail(const struct address_record *record, uint32_t rank);
void process_id_write(struct process_id process, struct writer *out);
struct process_id process_id_read(struct reader *in);

/* rank_table.c */
/* From every rank's record, by rank. */
int rank_table_make(struct rank_table *table, uint32_t size, const struct writer *records);
/* For a table from the wire. The other calls rely on it. */
int rank_table_check(const struct rank_table *table, uint32_t size);
struct rank_entry rank_table_entry(const struct rank_table *table, uint32_t rank);
void rank_table_release(struct rank_table *table);
/* Makes peers of the ranks, and fills in the job. The endpoint takes over the table, even when this
 * fails, and otherwise keeps it until it is closed. */
int rank_table_install(const struct bootstrap *bootstrap, struct rank_table table);

/* sharing.c */
/* Shares it if `rank` is the first of several on its host, and if it can. `share` starts zeroed. */
void rank_table_share(const struct rank_table *table, uint32_t rank, struct table_share *share);
void table_share_close(const struct table_share *share);
bool rank_table_map(struct rank_table *table, struct reader location);

/* bootstrap.c */
/* One that is `unattended` has a progress thread, and no log. */
int bootstrap_open_control(const struct bootstrap *bootstrap, bool unattended,
                           weft_endpoint **control);
void bootstrap_send_active(weft_endpoint *control, weft_peer peer, uint64_t tag, void *bytes,
                           size_t length);
/* Keeps this thread's last error. */
void bootstrap_close_control(const struct bootstrap *bootstrap);
/* Fails if `weft run` reports that a rank has exited. */
int bootstrap_check_exits(const struct bootstrap *bootstrap);
/* The name of `what` in the launcher's key-value store, unique to this join. */
struct phrase bootstrap_key(const struct bootstrap *bootstrap, const char *what);
int bootstrap_fail_timeout(const struct bootstrap *bootstrap);
/* Deadlines are by this clock, which leaves out the time during which the process was stopped. */
uint64_t join_time(void);
/* How long to sleep, which may be less than is left. It is 0 only once the deadline has passed. */
int milliseconds_until(uint64_t deadline);

/* slurm.c */
/* Replaces the rendezvous's host by its node's address, if it is a name that only Slurm knows. */
void slurm_locate_root(struct bootstrap *bootstrap);

/* latecomers.c */
/* Stays at the rendezvous until the endpoint is closed, if it can. `processes` is by rank. */
void latecomers_answer(const struct bootstrap *bootstrap, const struct process_id *processes);
/* Frees the rendezvous for this process's next join. */
void latecomers_dismiss(const struct server_name *rendezvous);
/* Whether a rank that got this JOIN_OVER should wait for rank 0's next join. */
bool latecomer_may_be_early(const struct bootstrap *bootstrap, struct reader answer);
