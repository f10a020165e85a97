/* IP addresses, this host's interfaces and routes, name lookup, and an endpoint's address. */
#pragma once

#include <net/if.h>
#include <weft/provider.h>

#include "base/base.h"

/* ---- ip.c ---- */

typedef union weft_socket_address ip_address;

/* From 4 or 16 bytes in network order. */
ip_address ip_from_bytes(const void *bytes, size_t length);
bool ip_parse(const char *text, ip_address *address);
const uint8_t *ip_bytes(const ip_address *address);
size_t ip_length(const ip_address *address);
uint16_t ip_port(const ip_address *address);
void ip_set_port(ip_address *address, uint16_t port);
/* These two ignore ports and scopes. */
bool ip_in_subnet(const ip_address *address, const ip_address *network, unsigned prefix);
bool ip_equal(const ip_address *a, const ip_address *b);
bool ip_equal_with_port(const ip_address *a, const ip_address *b);
bool ip_is_loopback(const ip_address *address);
/* An IPv6 link-local address means nothing without an interface. */
bool ip_needs_scope(const ip_address *address);
bool ip_is_link_local(const ip_address *address);
/* False for multicast, wildcards and the metadata services of clouds. */
bool ip_is_connectable(const ip_address *address);
/* With the port, unless that is 0. */
struct phrase ip_phrase(const ip_address *address);

/* ---- netlink.c, no_netlink.c and interfaces.c ---- */

/* Ordered by how likely an address is to be reachable from another host. */
enum interface_kind {
    INTERFACE_LOOPBACK,
    INTERFACE_LINK_LOCAL,
    INTERFACE_VIRTUAL,
    INTERFACE_ORDINARY,
};

struct interface {
    ip_address address;
    unsigned prefix;
    uint32_t index;
    char name[IF_NAMESIZE];
    char label[IF_NAMESIZE]; /* an alias such as eth0:1, or else the name */
    uint32_t speed;          /* Mb/s, or 0 */
    const char *unusable;    /* why, or NULL */
    uint64_t packets;
    enum interface_kind kind;
    bool selected;  /* by if_include and if_exclude */
    bool is_dummy;  /* a loopback or dummy device, so its packets leave by another */
    bool preferred; /* it has carried this job's bootstrap */
    bool default_route;
};

struct interfaces {
    struct interface *all; /* one for each address, the best first */
    size_t count, capacity;
    bool filtered;   /* if_include or if_exclude is set */
    bool no_netlink; /* it is refused, so routes_probe() stands in for routes_find() */
};

int interfaces_discover(struct interfaces *interfaces, struct pool *pool);
/* fingerprint.c. Changes when an address does, other than a link-local one of IPv6.
 * 0 while descriptors are short. */
uint64_t interfaces_fingerprint(void);
void interfaces_rank(struct interfaces *interfaces);
int interfaces_select(struct interfaces *interfaces, const char *include, const char *exclude);
void interfaces_destroy(struct interfaces *interfaces, struct pool *pool);
void interfaces_describe(const struct interfaces *interfaces, struct text *text);
struct interface *interface_with_address(const struct interfaces *interfaces,
                                         const ip_address *address);
/* The device's best address: a selected one if it has any. */
const struct interface *interface_with_index(const struct interfaces *interfaces, uint32_t index);
/* "10.0.0.7:20011 via eth0" */
struct phrase route_phrase(const struct interfaces *interfaces, const struct weft_route *route);

struct kernel_route {
    uint32_t device;
    bool local, gateway;
};

struct nl_sock;
struct nl_sock *routes_open(void);
void routes_close(struct nl_sock *routes);
/* Asks the kernel, so that policy rules count. `from` may be NULL. */
bool routes_find(struct nl_sock *routes, const ip_address *to, const ip_address *from,
                 struct kernel_route *route);
/* Sends nothing. It takes the device to be that of the source address which the kernel chooses. */
bool routes_probe(const struct interfaces *interfaces, const ip_address *to, const ip_address *from,
                  struct kernel_route *route);

/* Within lib/net: what either way of discovery learns of an address and its device. */
struct interface_facts {
    unsigned device_flags, address_flags; /* IFF_*, IFA_F_* */
    const char *driver;
    bool has_carrier, leaves_namespace;
};
/* Completes an interface that has its address, index and name. `socket` is any socket. */
void interface_classify(struct interface *interface, const struct interface_facts *facts,
                        int socket);
int interfaces_discover_without_netlink(struct interfaces *interfaces, struct pool *pool);

/* ---- address.c ---- */

enum {
    GUID_SIZE = WEFT_GUID_SIZE,
    SECRET_SIZE = 16,
    HOST_NAME_SIZE = 64,
    RANK_SIZE = 3,
    RANK_MAC_SIZE = 20,
    CANDIDATES_MAX = 64,
    ADDRESS_BYTES_MAX = 760, /* what fits in WEFT_ADDRESS_MAX as text */
    SERVER_NAME_SIZE = 256,
    ADVERTISED_NAME_MAX = 253,
    PACKED_NAME_MAX = 16,
};

struct guid {
    uint8_t bytes[GUID_SIZE];
};

/* An endpoint's rank in a job that weft did not set up. Only messages for people use it. */
struct display_rank {
    uint32_t number : 24, known : 1;
};

/* "host:port" or "[IPv6]:port", for an endpoint whose GUID is not known. */
struct server_name {
    char host[SERVER_NAME_SIZE];
    uint16_t port;
};

struct address {
    struct guid guid;
    uint8_t secret[SECRET_SIZE];
    char host[HOST_NAME_SIZE];
    struct display_rank rank;
    uint8_t rank_mac[RANK_MAC_SIZE]; /* claims its rank in a PMIx job; otherwise all zero */
    struct server_name name;         /* one more candidate, unless its port is 0 */
    ip_address gateway;              /* likewise; loopback stands for the endpoint's host */
    size_t count;
    ip_address candidates[CANDIDATES_MAX]; /* the best first */
};

int guid_compare(const struct guid *a, const struct guid *b);
bool guid_is_blank(const struct guid *guid);
struct phrase guid_phrase(const struct guid *guid);

/* Keeps the best candidates that fit, and returns the length. */
size_t address_encode(const struct address *address, uint8_t *bytes, size_t capacity);
bool address_is_intact(const uint8_t *bytes, size_t length);
int address_decode(const uint8_t *bytes, size_t length, struct address *address);
const uint8_t *address_secret(const uint8_t *encoded);
void address_pack(const struct address *address, uint8_t packed[WEFT_PACKED_ADDRESS_SIZE]);
void address_format(const struct address *address, char word[WEFT_ADDRESS_MAX]);
int address_parse(const char *word, struct address *address);
bool server_name_parse(const char *text, struct server_name *name);

enum fetch_result { FETCH_PENDING, FETCH_DONE, FETCH_FAILED };

/* Supplies the addresses of a job's ranks on first use. Its calls run under the endpoint's lock,
 * and must not block. */
struct rank_directory {
    /* Called again while it is pending. `why` is set on failure, and lasts until the next one. */
    enum fetch_result (*fetch)(struct rank_directory *directory, uint32_t rank,
                               struct address *address, const char **why);
    /* The rank that the address claims, or WEFT_NO_RANK. */
    uint32_t (*rank_of)(struct rank_directory *directory, const struct address *address);
    void (*close)(struct rank_directory *directory);
    uint32_t rank, size;
    uint8_t rank_mac[RANK_MAC_SIZE]; /* for this endpoint's own address */
    /* The rank with that GUID, or WEFT_NO_RANK. NULL unless every address is at hand. */
    uint32_t (*find)(struct rank_directory *directory, const struct guid *guid);
    bool omits_secrets; /* a launcher has carried its addresses, perhaps unencrypted */
};

/* ---- lookup.c ---- */

enum { LOOKUP_RESULTS_MAX = 16 };

struct lookup_result {
    const char *failure; /* static, or NULL */
    size_t count;
    ip_address addresses[LOOKUP_RESULTS_MAX];
};

struct lookup;
/* Blocks unless the host is a literal address. */
void lookup_now(const struct server_name *name, struct lookup_result *result);
/* Does not block. NULL without memory or threads. */
struct lookup *lookup_start(const struct server_name *name);
/* If there is one and it has ended, takes its result, and replaces it by NULL. */
bool lookup_finish(struct lookup **lookup, struct lookup_result *result);
void lookup_release(struct lookup *lookup);
