/* The choice of port, GID and partition, on made-up device tables. */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "routes.h"

static const struct criteria none = {UNSET, UNSET, .traffic_class = UNSET, .service_level = UNSET};

static union ibv_gid gid(const char *text)
{
    union weft_socket_address ip = {.any.sa_family = strchr(text, ':') ? AF_INET6 : AF_INET};
    void *const bytes = strchr(text, ':') ? (void *)&ip.v6.sin6_addr : &ip.v4.sin_addr;
    assert_int_equal(inet_pton(ip.any.sa_family, text, bytes), 1);
    return gid_of_ip(&ip);
}

static void add_gid(struct port *port, size_t index, enum ibv_gid_type type, const char *text)
{
    port->gids[index].value = gid(text);
    port->gids[index].kind = gid_kind_of(&(struct ibv_gid_entry){gid(text), .gid_type = type});
}

/* As an mlx5 NIC has it: each address once for v1 and once for v2. */
static struct port roce(const char *address)
{
    struct port port = {.number = 1,
                        .state = {.state = IBV_PORT_ACTIVE,
                                  .link_layer = IBV_LINK_LAYER_ETHERNET,
                                  .active_width = 2,
                                  .active_speed = 32}};
    add_gid(&port, 0, IBV_GID_TYPE_ROCE_V1, "fe80::1");
    add_gid(&port, 1, IBV_GID_TYPE_ROCE_V2, "fe80::1");
    add_gid(&port, 2, IBV_GID_TYPE_ROCE_V1, address);
    add_gid(&port, 3, IBV_GID_TYPE_ROCE_V2, address);
    return port;
}

static struct port infiniband(uint16_t lid)
{
    struct port port = {.number = 1,
                        .state = {.state = IBV_PORT_ACTIVE,
                                  .link_layer = IBV_LINK_LAYER_INFINIBAND,
                                  .lid = lid,
                                  .active_width = 2,
                                  .active_speed = 64},
                        .pkeys = {0xffff}};
    add_gid(&port, 0, IBV_GID_TYPE_IB, "fe80::2");
    port.gids[0].value.raw[15] = (uint8_t)lid;
    return port;
}

static struct route chosen(const struct port *port, struct criteria criteria)
{
    struct route route;
    assert_null(route_by_port(port, &criteria, &route));
    return route;
}

static void expect_refusal(const struct port *port, struct criteria criteria, const char *words)
{
    struct route route;
    const char *const why = route_by_port(port, &criteria, &route);
    assert_true(why && strstr(why, words));
}

static struct criteria answering(const struct address *remote)
{
    return (struct criteria){.gid = UNSET, .pkey = UNSET, .remote = remote};
}

static void roce_prefers_v2_on_ipv4_then_ipv6_then_link_local_then_v1(void **state)
{
    (void)state;
    struct port port = roce("2001:db8::7");
    add_gid(&port, 200, IBV_GID_TYPE_ROCE_V2, "10.0.0.7");
    static const uint8_t order[] = {200, 3, 1, 0, 2};
    for (size_t i = 0; i < sizeof order; i++) {
        assert_int_equal(chosen(&port, none).gid_index, order[i]);
        add_gid(&port, order[i], IBV_GID_TYPE_ROCE_V2, "::");
    }
    expect_refusal(&port, none, "an IP address");
}

static void the_address_that_already_reaches_the_peer_wins(void **state)
{
    (void)state;
    struct port port = roce("10.0.0.7");
    add_gid(&port, 4, IBV_GID_TYPE_ROCE_V1, "10.9.0.7");
    add_gid(&port, 5, IBV_GID_TYPE_ROCE_V2, "10.9.0.7");
    assert_int_equal(chosen(&port, (struct criteria){UNSET, UNSET, gid("10.9.0.7")}).gid_index, 5);
}

static void the_gid_setting_overrides_and_may_not_name_a_hole(void **state)
{
    (void)state;
    const struct port port = roce("10.0.0.7");
    assert_int_equal(chosen(&port, (struct criteria){2, UNSET}).address.kind, GID_ROCE_V1);
    expect_refusal(&port, (struct criteria){9, UNSET}, "verbs_gid_index");
}

static void an_answer_has_the_offers_kind_and_subnet(void **state)
{
    (void)state;
    struct port port = roce("10.0.0.7");
    add_gid(&port, 7, IBV_GID_TYPE_ROCE_V2, "10.0.5.7");
    const struct address vlan = {gid("10.0.5.9"), GID_V2_IPV4};
    const struct address old = {gid("10.0.0.9"), GID_ROCE_V1};
    assert_int_equal(chosen(&port, answering(&vlan)).gid_index, 7);
    assert_int_equal(chosen(&port, answering(&old)).gid_index, 2);
    expect_refusal(&port, answering(&(struct address){.kind = GID_INFINIBAND}), "of that kind");
}

static void roce_is_routable_and_infiniband_goes_by_lid(void **state)
{
    (void)state;
    struct port ethernet = roce("10.0.0.7"), near = infiniband(4), far = infiniband(9);
    struct route route = chosen(&ethernet, none);
    struct ibv_ah_attr path = route_ah_attr(&route, &route.address);
    assert_true(path.is_global && path.grh.sgid_index == 3 && path.grh.hop_limit > 1);

    route = chosen(&near, none);
    struct address remote = chosen(&far, none).address;
    path = route_ah_attr(&route, &remote);
    assert_true(!path.is_global && path.dlid == 9 && path.port_num == 1);
    far.state.flags = IBV_QPF_GRH_REQUIRED;
    remote = chosen(&far, none).address;
    assert_true(route_ah_attr(&route, &remote).is_global);
}

static void infiniband_needs_a_cable_and_a_subnet_manager(void **state)
{
    (void)state;
    struct port port = infiniband(0);
    expect_refusal(&port, none, "subnet manager");
    port.state.state = IBV_PORT_INIT;
    expect_refusal(&port, none, "subnet manager");
    port.state.state = IBV_PORT_DOWN;
    expect_refusal(&port, none, "is down");
}

static void a_partition_is_found_by_value_and_full_membership_wins(void **state)
{
    (void)state;
    struct port port = infiniband(4);
    memcpy(port.pkeys, (uint16_t[]){0x8000, 0x7fff, 0x0001, 0, 0x8001}, 10);
    assert_int_equal(chosen(&port, none).pkey_index, 4);
    assert_int_equal(chosen(&port, (struct criteria){UNSET, 0x0001}).pkey_index, 4);
    expect_refusal(&port, (struct criteria){UNSET, 0x8002}, "verbs_pkey");

    struct address remote = {.kind = GID_INFINIBAND, .pkey = 0x0001};
    assert_int_equal(chosen(&port, answering(&remote)).pkey_index, 4);
    expect_refusal(&port, (struct criteria){UNSET, 0xffff, .remote = &remote}, "peer's partition");
    remote.pkey = 0x8005;
    expect_refusal(&port, answering(&remote), "peer's partition");
    remote.pkey = 0x7fff;
    expect_refusal(&port, answering(&remote), "limited members");
}

static void put(const char *root, const char *folder, const char *file, const char *text)
{
    char command[512];
    snprintf(command, sizeof command, "mkdir -p %s/%s && echo '%s' >%s/%s/%s", root, folder, text,
             root, folder, file);
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): of constants */
}

static void roce_takes_the_ports_class_unless_the_settings_give_one(void **state)
{
    (void)state;
    char root[] = "/tmp/weft-class-XXXXXX", command[64];
    struct port port = roce("10.0.0.7");
    port.name = "mlx5_0";
    assert_non_null(mkdtemp(root));
    assert_int_equal(port_traffic_class(root, &port), 0);
    put(root, "class/infiniband/mlx5_0/tc/1", "traffic_class", "");
    put(root, "kernel/config/rdma_cm/mlx5_0/ports/1", "default_roce_tos", "160");
    assert_int_equal(port_traffic_class(root, &port), 160);
    put(root, "class/infiniband/mlx5_0/tc/1", "traffic_class", "Global tclass=106");
    port.traffic_class = port_traffic_class(root, &port);
    snprintf(command, sizeof command, "rm -r %s", root);
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): of constants */

    struct route route = chosen(&port, none);
    struct ibv_ah_attr path = route_ah_attr(&route, &route.address);
    assert_true(path.grh.traffic_class == 106 && path.sl == 3);
    route = chosen(&port, (struct criteria){UNSET, UNSET, .traffic_class = 0, .service_level = 5});
    path = route_ah_attr(&route, &route.address);
    assert_true(path.grh.traffic_class == 0 && path.sl == 5);
    expect_refusal(&port, (struct criteria){UNSET, UNSET, .service_level = 8},
                   "verbs_service_level");
}

static void the_nearest_port_is_offered_first_and_then_the_one_that_reaches_the_peer(void **state)
{
    (void)state;
    struct port ports[] = {roce("10.0.0.7"), roce("10.0.1.7"), roce("10.0.2.7"), roce("10.0.3.7")};
    const struct port *ranked[4];
    for (uint32_t i = 0; i < 4; i++) {
        ports[i].place = 3 - i;
        ports[i].speed = i != 2; /* that one has never been up */
    }
    ports[3].state.state = IBV_PORT_DOWN;
    assert_int_equal(ports_rank(ports, 4, &(struct criteria){.local_ip = gid("10.0.0.7")}, ranked),
                     3);
    assert_true(ranked[0] == &ports[3] && ranked[1] == &ports[0] && ranked[2] == &ports[1]);
}

static void the_fastest_port_comes_first_and_a_dead_one_hides_none(void **state)
{
    (void)state;
    struct port ports[] = {infiniband(3), roce("10.0.0.7"), infiniband(4)};
    struct route routes[3];
    ports[0].state.state = IBV_PORT_DOWN;
    assert_int_equal(
        routes_rank(ports, 3, &(struct criteria){UNSET, UNSET, gid("10.0.0.7")}, routes), 2);
    assert_ptr_equal(routes[0].port, &ports[2]);
    assert_ptr_equal(routes[1].port, &ports[1]);
}

static void fabrics_pair_up_by_subnet_or_else_in_order_and_rounds_try_the_rest(void **state)
{
    (void)state;
    const struct port ports[] = {roce("10.0.1.7"), roce("10.0.2.7")};
    struct address remote = {gid("10.0.2.9"), GID_V2_IPV4};
    const struct criteria criteria = answering(&remote);
    struct route routes[2];
    assert_int_equal(routes_rank(ports, 2, &criteria, routes), 2);
    assert_ptr_equal(route_for_answer(routes, 2, &criteria, 0, 0)->port, &ports[1]);
    assert_ptr_equal(route_for_answer(routes, 2, &criteria, 1, 0)->port, &ports[1]);
    assert_ptr_equal(route_for_answer(routes, 2, &criteria, 1, 1)->port, &ports[0]);

    remote.gid = gid("10.0.3.9");
    assert_int_equal(routes_rank(ports, 2, &criteria, routes), 2);
    for (size_t route_index = 0; route_index < 2; route_index++)
        for (size_t round = 0; round < 2; round++)
            assert_ptr_equal(route_for_answer(routes, 2, &criteria, route_index, round)->port,
                             &ports[route_index ^ round]);
    assert_null(route_for_answer(routes, 2, &criteria, 0, 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roce_prefers_v2_on_ipv4_then_ipv6_then_link_local_then_v1),
        cmocka_unit_test(the_address_that_already_reaches_the_peer_wins),
        cmocka_unit_test(the_gid_setting_overrides_and_may_not_name_a_hole),
        cmocka_unit_test(an_answer_has_the_offers_kind_and_subnet),
        cmocka_unit_test(roce_is_routable_and_infiniband_goes_by_lid),
        cmocka_unit_test(infiniband_needs_a_cable_and_a_subnet_manager),
        cmocka_unit_test(a_partition_is_found_by_value_and_full_membership_wins),
        cmocka_unit_test(roce_takes_the_ports_class_unless_the_settings_give_one),
        cmocka_unit_test(the_nearest_port_is_offered_first_and_then_the_one_that_reaches_the_peer),
        cmocka_unit_test(the_fastest_port_comes_first_and_a_dead_one_hides_none),
        cmocka_unit_test(fabrics_pair_up_by_subnet_or_else_in_order_and_rounds_try_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
