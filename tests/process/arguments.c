/* Bad arguments and damaged addresses are refused, and start nothing. */
#include "cases.h"

#define REFUSED(call) CHECK_STATUS(call, WEFT_ERR_ARGUMENT)

static uint64_t word;
static struct iovec part = {&word, sizeof word};

/* Any operation started by mistake would show as an event without a context, or as a message. */
static void check_nothing_started(void)
{
    weft_event found;
    exchange_with(other);
    poll_events(0);
    CHECK_EQ(weft_probe(ep, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, NULL, 0, &found), 0);
}

/* Tries every call that takes options, except those that know one of its flags. */
static void check_options_are_refused(const weft_options *options)
{
    weft_event found;
    uint32_t flags = options->flags;
    if (!(flags & (WEFT_IMMEDIATE | WEFT_SYNC | WEFT_EARLY | WEFT_DELIVERED | WEFT_CANCELABLE))) {
        REFUSED(weft_isend(ep, other, 0, 1, &word, 8, options, NULL));
        REFUSED(weft_isendv(ep, other, 0, 1, &part, 1, options, NULL));
    }
    if (!(flags & (WEFT_MASKED | WEFT_CANCELABLE))) {
        REFUSED(weft_irecv(ep, other, 0, 1, &word, 8, options, NULL));
        REFUSED(weft_irecvv(ep, other, 0, 1, &part, 1, options, NULL));
    }
    if (!(flags & (WEFT_MASKED | WEFT_CLAIM)))
        REFUSED(weft_probe(ep, other, 0, 1, options, 0, &found));
    if (!(flags & (WEFT_IMMEDIATE | WEFT_TRY | WEFT_QUIET | WEFT_CANCELABLE)))
        REFUSED(weft_send_active(ep, other, 0, 1, &part, 1, options, NULL));
    if (!(flags & (WEFT_NOTIFY | WEFT_EARLY | WEFT_QUIET | WEFT_CANCELABLE)))
        REFUSED(weft_put(ep, other, 1, 0, &word, 8, options, NULL));
    if (!(flags & WEFT_QUIET)) {
        REFUSED(weft_get(ep, other, 1, 0, &word, 8, options, NULL));
        REFUSED(weft_atomic(ep, other, 1, 0, WEFT_ADD64, 1, 0, NULL, options, NULL));
    }
    REFUSED(weft_iflush(ep, other, options, NULL));
}

static void each_call_refuses_the_flags_it_does_not_know(void)
{
    for (unsigned bit = 0; bit < 32; bit++)
        check_options_are_refused(OPTIONS(.flags = 1U << bit));
    check_nothing_started();
}

static void a_struct_without_its_size_is_refused(void)
{
    weft_key key;
    check_options_are_refused(&(weft_options){.struct_size = 0});
    check_options_are_refused(&(weft_options){.struct_size = 4});
    REFUSED(weft_peer_info(ep, other, &(weft_peer_report){.struct_size = 0}));
    REFUSED(weft_register(ep, &word, 8, WEFT_ACCESS_ALL, &(weft_memory){.struct_size = 0}, &key));
    weft_endpoint *fresh = open_endpoint("%s", "");
    REFUSED(weft_join(fresh, &(weft_job){.struct_size = 0}));
    CHECK_OK(weft_close(fresh));
    check_nothing_started();
}

static void a_longer_struct_from_a_later_release_is_accepted(void)
{
    struct {
        weft_options known;
        uint64_t later[4];
    } options = {.known = {.struct_size = sizeof options}};
    struct {
        weft_peer_report known;
        uint64_t later[4];
    } report = {.known = {.struct_size = sizeof report}};
    struct op *send = start_send(other, 0, 1, 100, &options.known);
    recv_checked(other, 0, 1, 100);
    finish_send(send);
    CHECK_OK(weft_peer_info(ep, other, &report.known));
    CHECK_EQ(report.known.state, WEFT_PEER_CONNECTED);
}

static void values_out_of_range_are_quoted(void)
{
    static struct iovec parts[WEFT_GATHER_MAX + 1];
    weft_key key;
    CHECK_ERROR(weft_send(ep, 777, 0, 1, &word, 8), WEFT_ERR_ARGUMENT, "777");
    CHECK_ERROR(weft_recv(ep, 778, 0, 1, &word, 8, NULL), WEFT_ERR_ARGUMENT, "778");
    CHECK_ERROR(weft_flush(ep, 779), WEFT_ERR_ARGUMENT, "779");
    CHECK_ERROR(weft_peer_remove(ep, 780), WEFT_ERR_ARGUMENT, "780");
    CHECK_ERROR(weft_set_broker(ep, 781, 2), WEFT_ERR_ARGUMENT, "781");
    CHECK_ERROR(weft_send(ep, other, WEFT_CHANNELS, 1, &word, 8), WEFT_ERR_ARGUMENT, "256");
    CHECK_ERROR(weft_irecv(ep, other, 65536, 1, &word, 8, NULL, NULL), WEFT_ERR_ARGUMENT, "65536");
    CHECK_ERROR(weft_set_handler(ep, 300, NULL, NULL), WEFT_ERR_ARGUMENT, "300");
    CHECK_ERROR(weft_isendv(ep, other, 0, 1, parts, COUNT(parts), NULL, NULL), WEFT_ERR_ARGUMENT,
                "1025");
    CHECK_ERROR(weft_atomic(ep, other, 1, 0, (weft_atomic_op)77, 1, 0, NULL, NULL, NULL),
                WEFT_ERR_ARGUMENT, "77");
    CHECK_ERROR(weft_register(ep, &word, 8, WEFT_ACCESS_ALL,
                              &(weft_memory){sizeof(weft_memory), 55, 0}, &key),
                WEFT_ERR_UNSUPPORTED, "55");
    REFUSED(weft_register(ep, &word, 8, 1 << 9, NULL, &key));
    REFUSED(weft_send(ep, WEFT_ANY_PEER, 0, 1, &word, 8));
    parts[0] = parts[1] = (struct iovec){&word, SIZE_MAX / 2 + 5};
    REFUSED(weft_isendv(ep, other, 0, 1, parts, 2, NULL, NULL));
    CHECK_STATUS(weft_deregister(ep, 0), WEFT_ERR_KEY);
    check_nothing_started();
}

static void null_pointers_are_refused(void)
{
    weft_peer peer;
    weft_key key;
    REFUSED(weft_open(NULL, NULL));
    REFUSED(weft_send(NULL, other, 0, 1, &word, 8));
    REFUSED(weft_send(ep, other, 0, 1, NULL, 8));
    REFUSED(weft_irecv(ep, other, 0, 1, NULL, 8, NULL, NULL));
    REFUSED(weft_isendv(ep, other, 0, 1, NULL, 1, NULL, NULL));
    REFUSED(weft_put(ep, other, 1, 0, NULL, 8, NULL, NULL));
    REFUSED(weft_register(ep, NULL, 8, WEFT_ACCESS_ALL, NULL, &key));
    REFUSED(weft_register(ep, &word, 8, WEFT_ACCESS_ALL, NULL, NULL));
    REFUSED(weft_peer_add(ep, NULL, &peer));
    REFUSED(weft_peer_info(ep, other, NULL));
    REFUSED(weft_address(ep, NULL));
    REFUSED(weft_poll(ep, NULL, 1, 0));
    REFUSED(weft_wake(NULL));
    CHECK_OK(weft_close(NULL));
    check_nothing_started();
}

static void every_status_has_words_of_its_own(void)
{
    for (int status = WEFT_ERR_ACCESS; status <= WEFT_OK; status++)
        for (int lower = WEFT_ERR_ACCESS - 1; lower < status; lower++)
            CHECK(strcmp(weft_strerror(status), weft_strerror(lower)) != 0);
    CHECK(*weft_strerror(INT32_MIN) && *weft_strerror(1));
    CHECK_EQ(strspn(weft_version(), "0123456789."), strlen(weft_version()));
}

static void check_damaged(weft_endpoint *endpoint, const char *address)
{
    char start[9]; /* the rest may be left out: it holds the secret */
    weft_peer peer;
    (void)snprintf(start, sizeof start, "%.*s", strncmp(address, "weft.", 5) ? 0 : 8, address);
    CHECK_ERROR(weft_peer_add(endpoint, address, &peer), WEFT_ERR_ADDRESS, start);
}

static void an_address_damaged_anywhere_is_refused(void)
{
    char address[WEFT_ADDRESS_MAX];
    char damaged[WEFT_ADDRESS_MAX + 1];
    weft_endpoint *from = open_endpoint("key=a-key-for-this-test");
    weft_endpoint *to = open_endpoint("%s", "");
    CHECK_OK(weft_address(to, address));
    for (int at = 0; address[at]; at++) {
        CHECK(address[at] > ' ' && address[at] <= '~');
        for (const char *wrong = "A7~"; *wrong; wrong++) {
            (void)snprintf(damaged, sizeof damaged, "%.*s%c%s", at, address, *wrong,
                           address + at + 1);
            if (*wrong != address[at])
                check_damaged(from, damaged);
        }
        (void)snprintf(damaged, sizeof damaged, "%.*s%s", at, address, address + at + 1);
        check_damaged(from, damaged);
        damaged[at] = '\0';
        check_damaged(from, damaged);
    }
    check_damaged(from, "127.0.0.1:70000");
    check_damaged(from, "127.0.0.1:");
    CHECK(counter(from, "peers") == 0 && counter(from, "connects") == 0);
    deliver(from, add_endpoint(from, to), to);
    CHECK_OK(weft_close(from));
    CHECK_OK(weft_close(to));
}

static void an_error_does_not_quote_the_secret_of_an_address(void)
{
    char address[WEFT_ADDRESS_MAX], line[2 * WEFT_ADDRESS_MAX], secret[9];
    weft_peer peer;
    weft_endpoint *endpoint = open_endpoint("key=a-key-for-this-test");
    CHECK_OK(weft_address(endpoint, address));
    (void)snprintf(secret, sizeof secret, "%.8s", address + 28);
    (void)snprintf(line, sizeof line, "address: %s", address);
    CHECK_ERROR(weft_peer_add(endpoint, line, &peer), WEFT_ERR_ADDRESS, "address: weft.");
    CHECK(!strstr(weft_last_error(), secret));
    CHECK_OK(weft_close(endpoint));
}

static void a_blank_or_scrambled_packed_address_is_refused(void)
{
    uint8_t packed[WEFT_PACKED_ADDRESS_SIZE] = {0};
    weft_peer peer;
    CHECK_STATUS(weft_peer_add_packed(ep, packed, &peer), WEFT_ERR_ADDRESS);
    for (uint64_t seed = 0; seed < 100; seed++) {
        pattern_fill(packed, sizeof packed, seed);
        CHECK_STATUS(weft_peer_add_packed(ep, packed, &peer), WEFT_ERR_ADDRESS);
    }
    check_nothing_started();
}

const struct test_case argument_cases[] = {
    CASE(each_call_refuses_the_flags_it_does_not_know, 2),
    CASE(a_struct_without_its_size_is_refused, 2),
    CASE(a_longer_struct_from_a_later_release_is_accepted, 2),
    CASE(values_out_of_range_are_quoted, 2),
    CASE(null_pointers_are_refused, 2),
    CASE(every_status_has_words_of_its_own, 1, CASE_BARE),
    CASE(an_address_damaged_anywhere_is_refused, 1, CASE_BARE),
    CASE(an_error_does_not_quote_the_secret_of_an_address, 1, CASE_BARE),
    CASE(a_blank_or_scrambled_packed_address_is_refused, 2),
    {0},
};
