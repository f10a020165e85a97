/* Stands in for all that providers/verbs/offer.c calls, but for routes.c. */
#include "verbs_mock.h"

#include "../../providers/verbs/verbs.h"
#include "fuzz.h"

static struct verbs mock;
static struct ibv_device card = {.name = "ib0"};
static struct ibv_context context = {.device = &card};
static struct device device = {&mock, .context = &context,
                               .limits = {.max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16}};
static struct ibv_qp only_pair = {.qp_num = 17};
static struct port ports[] = {
    {&device,
     "ib0",
     .speed = 1,
     .number = 1,
     .state = {IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .max_msg_sz = 1 << 30, .lid = 3,
               .link_layer = IBV_LINK_LAYER_INFINIBAND},
     {{{{0xfe, 0x80, [15] = 3}}, GID_INFINIBAND}},
     {0xffff}},
    {&device,
     "roce0",
     .place = 1,
     .speed = 1,
     .number = 1,
     .state = {IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_1024, .max_msg_sz = 1 << 30,
               .link_layer = IBV_LINK_LAYER_ETHERNET},
     {{{{[10] = 0xff, 0xff, 10, 0, 0, 1}}, GID_V2_IPV4}},
     {0xffff}},
};
static struct weft_link *newest;
static size_t links;

int pair_connect(struct ibv_qp *pair, const struct path *path, uint32_t first_packet,
                 const struct pair_end *peer)
{
    (void)pair, (void)first_packet;
    REQUIRE(path->remote.mtu >= IBV_MTU_256 && path->remote.mtu <= IBV_MTU_4096);
    REQUIRE((peer->number | peer->first_packet) >> 24 == 0 && peer->reads <= UINT8_MAX);
    return peer->number == 0 ? EINVAL : 0;
}

struct pair_end rail_end(const struct rail *rail)
{
    return (struct pair_end){htole32(rail->pair->qp_num)};
}

void ports_refresh(struct verbs *verbs)
{
    (void)verbs;
}

int fail_ports(const struct verbs *verbs, const struct criteria *criteria, int result)
{
    (void)criteria;
    return FAIL(verbs, result, "no port fits.");
}

int link_create(struct verbs *verbs, const struct route *route, struct verbs_link **created)
{
    (void)verbs;
    REQUIRE(route->port == &ports[0] || route->port == &ports[1]);
    REQUIRE(*created = malloc(sizeof **created));
    **created = (struct verbs_link){.device = &device,
                                    .paths[0].route = *route,
                                    .first = {.device = &device, .pair = &only_pair}};
    newest = &(*created)->link;
    links++;
    return 0;
}

void link_destroy(struct verbs_link *link)
{
    REQUIRE(link->state != LINK_OPEN || link->fragment_max >= BUFFER_SIZE);
    newest = newest == &link->link ? NULL : newest;
    links--;
    free(link);
}

static int offer(void *self, const struct weft_route *beside, uint32_t choice,
                 struct weft_link **link, struct weft_offer *made)
{
    (void)self;
    return verbs_offer(&mock, beside, choice, link, made);
}

static int answer(void *self, const struct weft_route *beside, const struct weft_offer *given,
                  struct weft_link **link, struct weft_offer *made)
{
    (void)self;
    return verbs_answer(&mock, beside, given, link, made);
}

static int confirm(void *self, struct weft_link *link, const struct weft_offer *given)
{
    (void)self;
    return verbs_confirm(&mock, link, given);
}

void verbs_mock_install(const struct weft_core *core, struct weft_provider *calls)
{
    mock = (struct verbs){core, .ports = ports, .port_count = 2, .criteria = {UNSET, UNSET},
                          .rails_max = RAILS_MAX};
    calls->offer = offer;
    calls->answer = answer;
    calls->confirm = confirm;
}

void verbs_mock_disconnect(struct weft_link *link)
{
    link_destroy((struct verbs_link *)link);
}

struct weft_link *verbs_mock_newest(void)
{
    return newest;
}

size_t verbs_mock_links(void)
{
    return links;
}
