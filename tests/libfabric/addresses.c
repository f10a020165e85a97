/* Address vectors, and endpoints that are named by node and service. */
#include "pair.h"

#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

static struct fi_context one;

TEST(a_removed_address_frees_its_index_and_can_come_back)
{
    char name[FI_NAME_MAX], again[FI_NAME_MAX];
    size_t length = 0;
    fi_addr_t index;
    REFUSES(fi_getname(&a.ep->fid, NULL, &length), FI_ETOOSMALL);
    assert_int_equal(length, 64);
    OK(fi_getname(&a.ep->fid, name, &length));
    OK(fi_av_lookup(av, a.address, again, &length));
    assert_memory_equal(name, again, length);
    OK(fi_inject(b.ep, "1", 1, a.address));
    OK(fi_av_remove(av, &a.address, 1, 0));
    REFUSES(fi_inject(b.ep, "x", 1, a.address), FI_EINVAL);
    assert_int_equal(fi_av_insert(av, name, 1, &index, 0, NULL), 1);
    assert_int_equal(index, a.address);
    OK(fi_inject(b.ep, "2", 1, index));
    for (size_t i = 0; i < 2; i++) {
        OK(fi_recv(a.ep, sink + i, 1, NULL, b.address, &one));
        expect(&a, &one, 0);
    }
    assert_memory_equal(sink, "12", 2);
}

TEST(a_damaged_address_fails_at_first_use)
{
    fi_addr_t index;
    assert_int_equal(fi_av_insert(av, sink, 1, &index, 0, NULL), 1);
    capture_start();
    REFUSES(fi_inject(a.ep, source, 1, index), FI_EADDRNOTAVAIL);
    assert_non_null(strstr(capture_end(), "address"));
}

static void reopen_with(uint32_t format, const char *key)
{
    struct fi_info *const hints = hints_for(FI_MSG | FI_DIRECTED_RECV);
    hints->addr_format = format;
    setenv("WEFT_KEY", key, 1);
    pair_reopen(hints, FI_WAIT_UNSPEC);
}

static void exchange_both_ways(void)
{
    OK(fi_recv(b.ep, sink, 4, NULL, a.address, &one));
    OK(fi_recv(a.ep, sink + 4, 4, NULL, b.address, &one));
    OK(fi_inject(a.ep, "ping", 4, b.address));
    OK(fi_inject(b.ep, "pong", 4, a.address));
    expect(&a, &one, 0);
    expect(&b, &one, 0);
    assert_memory_equal(sink, "pingpong", 8);
}

/* Holds a port on which weft can listen too, and which the kernel gives to nobody else. */
static int reserve_port(char service[8])
{
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int holder = socket(AF_INET, SOCK_STREAM, 0);
    OK(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    OK(bind(holder, (struct sockaddr *)&at, sizeof at));
    OK(getsockname(holder, (struct sockaddr *)&at, &(socklen_t){sizeof at}));
    snprintf(service, 8, "%u", ntohs(at.sin_port));
    return holder;
}

static struct fi_info *info_for(const char *service, uint64_t flags)
{
    struct fi_info *const hints = hints_for(FI_MSG | FI_DIRECTED_RECV), *found;
    OK(fi_getinfo(API, "127.0.0.1", service, flags, hints, &found));
    fi_freeinfo(hints);
    assert_non_null(found->src_addr);
    return found;
}

TEST(a_server_is_found_by_node_and_service)
{
    char service[8];
    const int holder = reserve_port(service);
    reopen_with(FI_FORMAT_UNSPEC, "the key of this test");
    side_close(&b);
    fi_freeinfo(info);
    info = info_for(service, FI_SOURCE);
    side_open(&b);
    struct fi_info *const client = info_for(service, 0);
    assert_int_equal(fi_av_insert(av, client->dest_addr, 1, &b.address, 0, NULL), 1);
    fi_freeinfo(client);
    exchange_both_ways();
    memset(sink, 0, 8);
    assert_int_equal(fi_av_insertsvc(av, "127.0.0.1", service, &b.address, 0, NULL), 1);
    exchange_both_ways();
    close(holder);
}

TEST(both_sides_may_know_only_the_others_socket_address)
{
    struct sockaddr_in name;
    size_t length = sizeof name;
    reopen_with(FI_SOCKADDR, "the key of this test");
    assert_int_equal(info->addr_format, FI_SOCKADDR_IN);
    OK(fi_av_lookup(av, a.address, &name, &length));
    assert_int_equal(length, sizeof name);
    assert_int_equal(ntohl(name.sin_addr.s_addr), INADDR_LOOPBACK);
    setenv("WEFT_ADVERTISE", "127.0.0.1", 1); /* which the lookup, with no port, must ignore */
    exchange_both_ways();
    unsetenv("WEFT_ADVERTISE");
}

TEST(a_socket_address_admits_nobody_without_the_key)
{
    reopen_with(FI_SOCKADDR_IN, "");
    capture_start();
    REFUSES(fi_inject(a.ep, source, 1, b.address), FI_EINVAL);
    assert_non_null(strstr(capture_end(), "Set WEFT_KEY"));
    setenv("WEFT_KEY", "a key that the server lacks", 1);
    capture_start();
    REFUSES(fi_inject(a.ep, source, 1, b.address), FI_ECONNREFUSED);
    assert_non_null(strstr(capture_end(), "key"));
}

TEST(a_socket_address_of_another_family_is_not_inserted)
{
    const struct sockaddr_in names[] = {{AF_UNIX}, {AF_INET, 1, {htonl(INADDR_LOOPBACK)}}};
    fi_addr_t inserted[2];
    int errors[2];
    reopen_with(FI_SOCKADDR_IN, "");
    assert_int_equal(fi_av_insert(av, names, 2, inserted, FI_SYNC_ERR, errors), 1);
    assert_memory_equal(inserted, ((fi_addr_t[]){FI_ADDR_NOTAVAIL, 2}), sizeof inserted);
    assert_memory_equal(errors, ((int[]){FI_EADDRNOTAVAIL, 0}), sizeof errors);
}
