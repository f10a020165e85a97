/* A link on its way to carrying a session: shared by the handshake, the offers and the choice. */
#pragma once

#include "path/path.h"

struct candidacy {
    struct handshake handshake;
    enum purpose purpose;
    bool wary;       /* either side is */
    bool resumes;    /* this side named a session in its greeting */
    bool probing;    /* it waits for an echo */
    uint32_t common; /* providers_in_common() */

    /* The offer on trial. The way that has just gone silent is left for a second pass. */
    uint32_t provider, choice, serial;
    bool second_pass, confirmed;
    uint64_t enough_at; /* after this, a provider that has failed gets no more choices */
    char failure[REFUSAL_TEXT_SIZE]; /* of the first offer that failed */
};

/* The contact that a proven link is for, or NULL if there is none yet. */
static inline struct contact *candidate_contact(const struct link *link)
{
    return link->contact ? link->contact
                         : contact_find_open(path_of_link(link), &link->candidacy->handshake.guid);
}

/* Both sides may dial at once. The lower GUID picks among the links that finished their
 * handshake, so the choice also works when only one direction can be dialled. */
static inline bool may_choose(const struct link *link)
{
    return guid_compare(&path_of_link(link)->identity.guid, &link->candidacy->handshake.guid) < 0;
}

/* choice.c */
/* Whether a link with these terms could still replace the contact's, or join it. */
bool choice_is_timely(const struct contact *contact, enum purpose purpose,
                      const struct terms *terms);
/* Sends a frame that is larger than any packet, and that the peer echoes. */
void choice_probe(struct link *link);
/* Lets `proven`, or the offered link that is its partner, carry the session. */
void choice_settle(struct link *proven);

/* offer.c: trying the providers whose links come about by an offer. Each takes the proven link. */
void offers_init(struct path *path);
void offers_continue(struct link *proven);
void offers_on_offer(struct link *proven, struct reader body);
void offers_on_answer(struct link *proven, struct reader body);
/* The peer is known to be attending, so silence on the offered link is the fabric's. */
void offers_start_clock(struct link *proven);
void offered_link_failed(struct link *offered, int error);
