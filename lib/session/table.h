/* An entry of the table of peers, for the files that keep that table. */
#pragma once

#include "session/internal.h"

enum entry_state { ENTRY_UNUSED, ENTRY_GONE, ENTRY_ALIAS, ENTRY_IN_USE, ENTRY_REMOVED };

struct table_entry {
    uint8_t state;     /* an entry_state */
    bool accepted;     /* it has connected, and the program has not added it */
    weft_peer same_as; /* of an alias, or of a session about to become one; else WEFT_ANY_PEER */
    union {
        struct unused_peer *unused; /* NULL for a rank */
        struct session *session;    /* in use, or removed and not yet ended */
    };
};

/* The number must have an entry, or be the next one. */
static inline struct table_entry *entry_of(const struct sessions *all, weft_peer number)
{
    return &all->table[sessions_place_of(all, number)];
}

/* Of any number. */
static inline enum entry_state state_of(const struct sessions *all, weft_peer number)
{
    const uint32_t place = sessions_place_of(all, number);
    return place < sessions_places(all) ? all->table[place].state : ENTRY_GONE;
}

static inline struct session *session_at(const struct sessions *all, weft_peer number)
{
    return entry_of(all, sessions_resolve(all, number))->session;
}

static inline weft_peer number_of(const struct connection *connection)
{
    return ((const struct session *)connection_owner(connection))->number;
}

/* places.c */
void places_compact(struct sessions *all);
void places_release(struct sessions *all);

/* alias.c. WEFT_ANY_PEER unless the name stands for a peer that is still there. */
weft_peer alias_find(const struct sessions *all, const struct server_name *name);
void aliases_forget(struct sessions *all, weft_peer number);

/* table.c. False for a rank whose address has yet to be fetched. */
bool table_read_unused(const struct sessions *all, weft_peer number, struct address *address);

/* report.c. Adds the session's numbers. */
void session_tally(const struct session *session, weft_counts *counts);
