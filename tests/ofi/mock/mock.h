/* A libfabric provider for tests that poses as `efa`, with the fabrics efa and efa-direct. It ends
 * the process when one of EFA's rules is broken, delivers out of order, and pushes back.
 *
 *   EFA_MOCK         words: read, write (what the card does), old (libfabric 1.17: no efa-direct
 *                    and no options), absent, two or six (cards), broken (the first card), silent
 *                    (passes nothing), unreachable (the same, with errors), cache (of
 *                    registrations), memlock (obeys the limit, even for root), deep (a real card's
 *                    queues), fork (a kernel before 5.13), gpu (FI_HMEM), unload
 *                    (lingers in libfabric's destructor), lavish (libfabric 2.4: every registration
 *                    is open to the fabric)
 *   EFA_MOCK_FAULTS  a folder, in which a file named after a card makes that card pass nothing
 *   EFA_MOCK_STUCK   the index of a peer to which nothing can be posted
 *   EFA_MOCK_REPORT  a file to which each endpoint appends its counters as it closes
 *
 * Tests in its process may read the exported `efa_mock_addresses`: how many all tables hold. */
#pragma once

#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

enum {
    BROKEN_RULE = 70, /* the exit status */
    MTU = 8928,
    RMA_MAX = 512 << 10, /* small, so that copies must be cut */
    SEND_QUEUE = 256,
    RECEIVE_QUEUE = 64, /* small, so that receivers are often not ready */
    DEEP_SEND_QUEUE = 4096,
    DEEP_RECEIVE_QUEUE = 8192,
    PEERS_MAX = 1024,
};

#define RULE(holds, name) ((holds) ? (void)0 : broken(name))

extern _Atomic bool unloading;
extern _Atomic size_t efa_mock_addresses __attribute__((visibility("default")));

struct name {
    uint64_t process, queue_pair; /* the lowest that is free, so that they are used again */
    uint64_t direct;              /* the two fabrics do not understand each other */
    uint64_t key;                 /* random, as a QKEY is */
};

struct region {
    struct fid_mr fid;
    LIST_ENTRY(region) place;
    struct domain *domain;
    uintptr_t base;
    size_t length;
    uint64_t access;
    uint8_t *mapping; /* of a dma-buf, through which the card reaches it; or NULL */
    size_t offset;    /* of `base` in that */
};

/* The efa fabric numbers packets, so they are lost between two entries of which only one is new.
 * Each entry has a serial in place of those numbers. */
struct peer {
    struct name name;
    enum { PEER_ABSENT, PEER_UNASKED, PEER_INSERTED } state;
    uint64_t serial, remote_serial; /* the second is 0 until a packet has come */
    uint64_t refuse_until;
    uint64_t latest;  /* of its packets so far */
    bool shook_hands; /* at the latest possible moment: when a copy needs it */
};

enum verb { SEND, RECEIVE, READ, WRITE };

/* A posted operation, and then its completion. */
struct work {
    TAILQ_ENTRY(work) place;
    enum verb verb;
    uint8_t *bytes;
    size_t length, done;
    uint64_t local_key, address, key;
    struct peer *peer;
    void *context;
    uint64_t number, due;
    bool awaits_reply;
    bool queued; /* a copy that libfabric keeps, with its descriptor, until the handshake */
    int error;
};
TAILQ_HEAD(works, work);

/* A domain has one endpoint, one table of addresses and one queue, so they share this. */
struct domain {
    struct fid_domain fid;
    struct fid_av av;
    struct fid_cq cq;
    struct fid_ep ep;
    char card_name[16];
    uint32_t version; /* of the interface that was asked for */
    bool direct, rma, hmem, shared_memory;
    bool has_av, has_cq, has_ep, enabled, can_wait;
    struct events *events; /* bound to the endpoint, or NULL */
    size_t queue_size;
    size_t pools;        /* bytes that the efa fabric has locked for its own packets */
    size_t receive_pool; /* those that it has yet to lock */

    pthread_mutex_t lock; /* between the caller and the card */
    pthread_t card;
    bool stopping;
    int socket, doorbell, wait;
    bool armed;
    struct name name;
    struct peer peers[PEERS_MAX];
    size_t peer_count; /* of the entries that were ever used */
    bool has_removed;
    LIST_HEAD(, region) regions;
    struct works sends, receives, completions;
    STAILQ_HEAD(, reply) replies;
    size_t send_count, receive_count, completion_count;
    uint64_t numbers, random;
    size_t registered;
    struct {
        uint64_t sends, reordered, pushed_back, not_ready, reads, writes, most_registered;
    } counts;
};

#define DOMAIN_OF(pointer, member)                                                                 \
    ((struct domain *)((char *)(pointer)-offsetof(struct domain, member)))

/* provider.c */
_Noreturn void broken(const char *rule);
bool mock_is(const char *word);
uint64_t now_ns(void);
/* True about once in `odds` calls. */
bool by_chance(struct domain *domain, uint32_t odds);

/* events.c */
int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
                void *context);
/* Reports an error that belongs to no operation, or aborts if no event queue is bound. */
void events_raise(struct domain *domain, int error);

/* memory.c */
extern struct fi_ops_mr memory_calls;
/* Both count towards the process's limit on locked memory. */
bool memory_lock(struct domain *domain, size_t length);
void memory_unlock(struct domain *domain, size_t length);
/* Where the card finds a range, or NULL unless the key is alive and admits this access to it. */
uint8_t *region_admits(const struct domain *domain, uint64_t key, uintptr_t address, size_t length,
                       uint64_t access);

/* domain.c */
int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                void *context);
/* With the lock. The first returns NULL if there is none. */
struct peer *peer_find(struct domain *domain, const struct name *name);
struct peer *peer_add(struct domain *domain, const struct name *name);
int queue_try_wait(struct fid_fabric *fabric, struct fid **queues, int count);
void complete(struct domain *domain, struct work *work, int error);

/* endpoint.c */
int endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
                  void *context);

/* card.c */
void card_start(struct domain *domain);
void card_stop(struct domain *domain);
