/* A wireup takes one new link through the handshake and the choice of a provider, until the link
 * joins a connection or fails. */
#pragma once

#include "connect/race.h"

enum wireup_state {
    WIREUP_CONNECTING,
    WIREUP_AWAITS_HELLO,
    WIREUP_HOLDS_HELLO, /* while our own link to that peer may yet make this one needless */
    WIREUP_AWAITS_HELLO_ACK,
    WIREUP_AWAITS_FINISHED,
    WIREUP_HOLDS_WELCOME, /* until it is known whether the initiator is let in */
    WIREUP_AWAITS_WELCOME,
    WIREUP_REFUSING, /* until the initiator has read why */
    WIREUP_AUTHENTICATED,
    WIREUP_ENDED, /* it stays valid until the next round of timers */
};

struct wireup {
    struct connector *connector;
    enum wireup_state state;
    struct link *link;
    struct attempt *attempt; /* NULL on an accepted link */
    struct list node;        /* among the incoming or the ended */
    struct timer timer;
    uint64_t due, deadline; /* zero while it connects, when the timer alone has the deadline */

    struct handshake handshake;
    uint64_t answered_at; /* when it sent its hello-ack */
    enum purpose purpose;
    bool probe_mtu;      /* either side asks for it */
    bool resumes;        /* this side named a session in the handshake */
    bool predates_close; /* it was accepted before some session's link was closed */
    bool probing;        /* it waits for an echo */
    bool admitted;       /* as a new peer */
    bool kept_waiting;   /* its welcome is held for the acceptor, and not for the launcher */
    uint32_t common;     /* providers_in_common() */

    /* The RDMA link that is being tried. A route that has just gone silent gets a second pass. */
    struct link *offered;
    uint32_t provider, choice, serial;
    bool second_pass, confirmed;
    uint64_t last_choice_at; /* after this, each provider gets only its first choice */
    struct timer offer_timer;
    char failure[REFUSAL_TEXT_SIZE]; /* of the first offer that failed */
};

/* The connection that it is for, or NULL if that peer is not in use. */
static inline struct connection *connection_of(const struct wireup *wireup)
{
    return wireup->attempt ? wireup->attempt->race->connection
                           : connection_find_open(wireup->connector, &wireup->handshake.guid);
}

/* Both sides may connect at once. The lower GUID picks among the links that finished their
 * handshake, so the choice also works when only one direction can connect. */
static inline bool may_choose(const struct wireup *wireup)
{
    return guid_compare(&wireup->connector->identity.guid, &wireup->handshake.guid) < 0;
}

/* ---- wireup.c ---- */

void wireups_init(struct connector *connector);
void wireups_close(struct connector *connector);
bool wireup_accept(void *owner, struct provider *provider, struct weft_link *handle,
                   const struct weft_route *route);
/* Starts a try, which may take until `deadline` to connect. Returns 0 or an errno. */
int wireup_connect(struct attempt *attempt, uint64_t deadline);
/* Closes the links that it still has, and tells nobody. */
void wireup_end(struct wireup *wireup);
/* The same, but its attempt is told. */
void wireup_fail(struct wireup *wireup, int error);
/* The same, for a refusal that it has sent or received. */
void wireup_fail_refused(struct wireup *wireup, const struct refusal *refusal);
/* Sends the refusal, and waits for the peer to close the link. */
void wireup_refuse(struct wireup *wireup, const struct refusal *refusal);
/* Gives it another handshake_timeout. */
void wireup_extend(struct wireup *wireup);
/* Whether an accepted link may become the primary one of that GUID, whether `proved` or not. */
bool wireup_is_incoming_from(const struct connector *connector, const struct guid *guid,
                             bool proved);
/* Ends every accepted one with that GUID, or with NULL all. */
void wireups_end_incoming(struct connector *connector, const struct guid *guid);

/* ---- admission.c ---- */

/* At the acceptor, once the initiator has proved its GUID. REFUSAL_WAIT, and REFUSAL_BUSY with a
 * text, may change at any moment. */
struct refusal admission_decide(struct wireup *wireup);
/* Whether a wireup that has no connection may still become a new peer. */
bool admission_holds(const struct wireup *wireup);

/* ---- directory.c ---- */

enum membership { MEMBERSHIP_NONE, MEMBERSHIP_PENDING, MEMBERSHIP_RANK };

/* Whether the directory has the initiator's GUID. If so, that rank's connection has it too. */
enum membership directory_membership(const struct wireup *wireup);

/* ---- ended.c ---- */

/* For a new session with the higher GUID that has sent these. It is never 0. */
uint64_t session_id_choose(const struct parameters *theirs);
/* Taking such a session for a new one would deliver the peer's replayed frames twice. */
bool session_has_ended(const struct wireup *wireup, uint64_t session_id);

/* ---- selection.c ---- */

/* Whether a link with these parameters could still replace the connection's, or join it. */
bool selection_is_current(const struct connection *connection, enum purpose purpose,
                          const struct parameters *parameters);
void selection_begin(struct wireup *wireup);
/* A frame on its own link, or on the offered one. */
void selection_on_frame(struct link *link, const uint8_t *head, size_t length);
/* Sends a frame that is larger than any packet, and that the peer echoes. */
void selection_probe(struct link *link);
/* Attaches the offered link if there is one, and otherwise its own. */
void selection_finish(struct wireup *wireup);

/* ---- offer.c ---- */

void offers_continue(struct wireup *wireup);
void offers_on_offer(struct wireup *wireup, struct reader body);
void offers_on_answer(struct wireup *wireup, struct reader body);
/* The peer is known to be running, so from now on silence on the offered link is the fabric's. */
void offers_start_timer(struct wireup *wireup);
void offers_on_timer(struct timer *timer, uint64_t now);
