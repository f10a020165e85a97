/* Settings: where they come from, what is tolerated, and how bad ones are refused. */
#include "cases.h"

static void check_refused(const char *settings, const char *quoted)
{
    weft_endpoint *endpoint = NULL;
    CHECK_ERROR(weft_open(settings, &endpoint), WEFT_ERR_SETTING, quoted);
    CHECK(!endpoint);
}

static void an_unknown_setting_is_quoted_beside_the_known_ones(void)
{
    check_refused("keeper=on if_inculde=lo", "if_inculde");
    CHECK_TEXT(weft_last_error(), "if_include");
    check_refused("keeper", "keeper");
    check_weft_still_works();
}

static void an_unknown_variable_is_quoted(void)
{
    CHECK_EQ(setenv("WEFT_PORT_RANGE", "1-2", 1), 0);
    check_refused(NULL, "WEFT_PORT_RANGE");
    CHECK_EQ(unsetenv("WEFT_PORT_RANGE"), 0);
    check_weft_still_works();
}

static void a_bad_value_is_quoted_with_its_setting(void)
{
    static const char *const bad[][2] = {
        {"ports", "20099-20000"},
        {"ports", "20000-70000"},
        {"ports", "20000-"},
        {"ports", "many"},
        {"keeper", "perhaps"},
        {"eager_limit", "12parsecs"},
        {"eager_memory", "-1"},
        {"eager_memory", "99999999999999G"},
        {"connect_timeout", "soon"},
        {"max_handshakes", "0"},
        {"log", "loud"},
        {"providers", "pigeon"},
        {"providers", "/nonexistent/provider.so"},
        {"tcp_congestion", "gridlock"},
        {"if_include", "127.0.0.0/33"},
        {"if_exclude", "::1/129"},
    };
    for (size_t i = 0; i < COUNT(bad); i++) {
        char settings[128];
        (void)snprintf(settings, sizeof settings, "%s=%s", bad[i][0], bad[i][1]);
        check_refused(settings, bad[i][1]);
        CHECK_TEXT(weft_last_error(), bad[i][0]);
    }
    check_weft_still_works();
}

static void an_interface_list_that_matches_nothing_names_those_that_exist(void)
{
    static const char *const lists[][2] = {
        {"if_include=nosuch7", "nosuch7"},
        {"if_include=l", "if_include"}, /* names are exact, not prefixes */
        {"if_include=lo if_exclude=l?", "l?"},
    };
    for (size_t i = 0; i < COUNT(lists); i++) {
        check_refused(lists[i][0], lists[i][1]);
        CHECK_TEXT(weft_last_error(), "lo");
        CHECK_TEXT(weft_last_error(), "127.0.0.1");
    }
    check_weft_still_works();
}

static void spaces_and_case_are_tolerated(void)
{
    static const char *const lists[] = {
        "if_include=LO",
        "  IF_INCLUDE = nosuch7 ,  lo,  keeper = ON ",
        "if_include='nosuch7, lo' providers=TCP",
        "if_include=nosuch*, 127.0.0.0/8\tlog=Warn",
        "if_include=lo if_exclude= ::1/128 , nosuch7",
    };
    weft_endpoint *from = open_endpoint("keeper=on");
    for (size_t i = 0; i < COUNT(lists); i++) {
        weft_endpoint *to = open_endpoint("%s", lists[i]);
        CHECK_TEXT(describe(to), "\nlisten 127.0.0.1:");
        deliver(from, add_endpoint(from, to), to);
        CHECK_OK(weft_close(to));
    }
    CHECK_OK(weft_close(from));
}

static void only_selected_addresses_are_listened_on(void)
{
    weft_endpoint *endpoint = open_endpoint("if_include=127.0.0.1/32");
    const char *line = strstr(describe(endpoint), "\nlisten ");
    CHECK(line && strncmp(line, "\nlisten 127.0.0.1:", 18) == 0);
    CHECK(!strstr(line + 1, "\nlisten "));
    CHECK_OK(weft_close(endpoint));
}

static void the_string_overrides_the_environment(void)
{
    CHECK_EQ(setenv("WEFT_EAGER_LIMIT", "4KiB", 1), 0);
    weft_endpoint *plain = open_endpoint("%s", "");
    weft_endpoint *overridden = open_endpoint("eager_limit=8KiB key=open-sesame-please");
    CHECK_EQ(size_setting(plain, "eager_limit"), 4 * KIB);
    CHECK_EQ(size_setting(overridden, "eager_limit"), 8 * KIB);
    CHECK(!strstr(describe(overridden), "open-sesame-please"));
    CHECK_OK(weft_close(plain));
    CHECK_OK(weft_close(overridden));
}

static void without_a_launcher_the_rank_names_an_endpoint(void)
{
    static const struct {
        const char *settings;
        uint32_t rank;
    } rows[] = {{"launcher=none rank=7", 7}, {"rank=7", WEFT_NO_RANK}};
    weft_endpoint *from = open_endpoint("keeper=on");
    for (size_t i = 0; i < COUNT(rows); i++) {
        weft_peer_report report = WEFT_PEER_REPORT_INIT;
        weft_endpoint *to = open_endpoint("%s", rows[i].settings);
        CHECK_OK(weft_peer_info(from, add_endpoint(from, to), &report));
        CHECK_EQ(report.rank, rows[i].rank);
        CHECK_OK(weft_close(to));
    }
    CHECK_OK(weft_close(from));
}

static void every_listed_setting_accepts_its_own_default(void)
{
    static char list[16384];
    char cut[10];
    int length = weft_describe(NULL, list, sizeof list);
    CHECK_EQ(length, strlen(list));
    CHECK_EQ(weft_describe(NULL, cut, sizeof cut), length);
    CHECK(strlen(cut) == sizeof cut - 1 && strncmp(cut, list, sizeof cut - 1) == 0);
    CHECK_TEXT(list, "eager_limit\t32KiB\t");

    for (char *rest = list; *rest;) {
        const char *name = strsep(&rest, "\t");
        const char *preset = strsep(&rest, "\t");
        const char *help = strsep(&rest, "\n");
        CHECK(rest && *help);
        if (*preset)
            CHECK_OK(weft_close(open_endpoint("%s=%s", name, preset)));
    }
}

const struct test_case setting_cases[] = {
    CASE(an_unknown_setting_is_quoted_beside_the_known_ones, 1, CASE_BARE),
    CASE(an_unknown_variable_is_quoted, 1, CASE_BARE),
    CASE(a_bad_value_is_quoted_with_its_setting, 1, CASE_BARE),
    CASE(an_interface_list_that_matches_nothing_names_those_that_exist, 1, CASE_BARE),
    CASE(spaces_and_case_are_tolerated, 1, CASE_BARE),
    CASE(only_selected_addresses_are_listened_on, 1, CASE_BARE),
    CASE(the_string_overrides_the_environment, 1, CASE_BARE),
    CASE(without_a_launcher_the_rank_names_an_endpoint, 1, CASE_BARE),
    CASE(every_listed_setting_accepts_its_own_default, 1, CASE_BARE),
    {0},
};
