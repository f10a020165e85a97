/* No message shows a key or an address, wherever it was typed, and names are still shown. */
#include "unit.h"

#include <sodium.h>

#include "base/settings.h"

enum { PIECE = 8, TEXT_SIZE = 16 << 10 };
#define QUIET "if_include=lo log=off keeper=off "

static const char *const random_keys[] = {
    "qT3vXk9ZbL0mR7cYw2HdN5sJf8GaPe1U", "/T3vXk9Zb/0mR7cYw+HdN5s/f8GaPe1U",
    "q83vEjRWeJCrze8SNFZ4kA==",         "kZ1r-b7Yw0cT9xLm2_PqHs8VdN4u-e6A",
    "9f86d081884c7d659a2feaa0c55ad015", "550e8400-e29b-41d4-a716-446655440000",
};
static const char *const passphrases[] = {"correct-horse-battery-staple", "1234509876543210",
                                          "correcthorsebattery", "tr0ub4dor&3.and/more!"};

static void assert_conceals(const char *text, const char *secret)
{
    for (size_t at = 0; at + PIECE <= strlen(secret); at++)
        if (memmem(text, strlen(text), secret + at, PIECE))
            fail_msg("%s shows %s", text, secret);
}

static const char *fill(const char *form, const char *secret)
{
    static char typed[TEXT_SIZE / 2];
    const char *const mark = strchr(form, '@');
    snprintf(typed, sizeof typed, "%.*s%s%s", (int)(mark - form), form, secret, mark + 1);
    return typed;
}

/* A setting that is not in use takes any text, and then only weft_describe() can show it. */
static void check_open(const char *settings, const char *secret, bool random)
{
    static char text[TEXT_SIZE];
    weft_endpoint *endpoint;
    if (weft_open(settings, &endpoint) != WEFT_OK) {
        assert_conceals(weft_last_error(), secret);
        return;
    }
    assert_in_range(weft_describe(endpoint, text, sizeof text), 1, sizeof text);
    if (random)
        assert_conceals(text, secret);
    assert_int_equal(weft_close(endpoint), WEFT_OK);
}

static void check_settings(const char *secret, bool random)
{
    static const char *const forms[] = {
        "@",          "key @",      "key:@",      "key: @",    "key = @",       "kye=@",
        "key@",       "@=1",        "@ log=off",  "log=off @", "log=off,@",     "log=off kye: @",
        "log='off'@", "log='off @", "WEFT_KEY=@", "--key=@",   "ports=1;key=@", "providers=tcp,@",
    };
    static char table[TEXT_SIZE];
    char settings[TEXT_SIZE];
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        snprintf(settings, sizeof settings, "%s " QUIET, fill(forms[i], secret));
        /* A later log= would override the mistake. */
        check_open(strstr(forms[i], "log=") ? fill(forms[i], secret) : settings, secret, random);
    }
    assert_in_range(weft_describe(NULL, table, sizeof table), 1, sizeof table);
    for (char *rest = table, *line; (line = strsep(&rest, "\n")) && *line;) {
        const int name = (int)strcspn(line, "\t");
        snprintf(settings, sizeof settings, QUIET "%.*s='%s'", name, line, secret);
        check_open(settings, secret, random);
    }
}

static void check_peer_add(weft_endpoint *endpoint, const char *secret, bool random)
{
    static const char *const forms[] = {"@x", "@:", "[@]", "@:7000x", "@:7000", "tcp://@", "a:1 @"};
    for (size_t i = 0; i < (random ? COUNT_OF(forms) : 1); i++) {
        assert_true(weft_peer_add(endpoint, fill(forms[i], secret), &(weft_peer){0}) < 0);
        /* An address's first letters are of its GUID. */
        assert_conceals(weft_last_error(), secret + (strncmp(secret, "weft.", 5) ? 0 : 12));
    }
}

TEST(no_mistake_shows_a_key_or_an_address)
{
    char address[WEFT_ADDRESS_MAX];
    weft_endpoint *endpoint;
    assert_int_equal(weft_open(QUIET, &endpoint), WEFT_OK);
    assert_int_equal(weft_address(endpoint, address), WEFT_OK);
    check_settings(address, true);
    check_peer_add(endpoint, address, true);
    for (size_t i = 0; i < COUNT_OF(random_keys); i++) {
        check_settings(random_keys[i], true);
        check_peer_add(endpoint, random_keys[i], true);
    }
    for (size_t i = 0; i < COUNT_OF(passphrases); i++) {
        check_settings(passphrases[i], false);
        check_peer_add(endpoint, passphrases[i], false);
    }
    assert_int_equal(weft_close(endpoint), WEFT_OK);
}

TEST(random_keys_are_hidden_within_any_text)
{
    static const char *const forms[] = {"@", "@:7000", "cannot open @: no such file", "a,@,b"};
    for (uint32_t seed = 0; seed < 2000; seed++) {
        uint8_t bytes[24], start[randombytes_SEEDBYTES] = {0};
        char keys[3][2 * sizeof bytes + 1];
        memcpy(start, &seed, sizeof seed);
        randombytes_buf_deterministic(bytes, sizeof bytes, start);
        sodium_bin2hex(keys[0], sizeof *keys, bytes, 8 + seed % 17);
        sodium_bin2base64(keys[1], sizeof *keys, bytes, 24, sodium_base64_VARIANT_ORIGINAL);
        sodium_bin2base64(keys[2], sizeof *keys, bytes, 24, sodium_base64_VARIANT_URLSAFE);
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            assert_conceals(shown_text(fill(forms[seed % COUNT_OF(forms)], keys[i])).text, keys[i]);
    }
}

TEST(hosts_paths_and_lists_are_shown)
{
    static const char *const names[] = {
        "pytorch-job-7d9f8b6c5d-x2x4z.default.svc.cluster.local:7000",
        "computenodegpu0001.Example.COM",
        "[fd00:1234:5678:9abc:def0:1234:5678:9abc]:7000",
        "/usr/lib/x86_64-linux-gnu/libweft-ofi.so",
        "/tmp/tmp.Xk3Jd9aLq2/missing",
        "/tmp/weft-Xk3JD9/missing",
        "/Users/Ann/Projects/weft/build",
        "enp175s0f0np0, enp175s0f1np1, docker*, 10.0.0.0/16",
        "verbs;ofi_rxm",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_string_equal(shown_name(names[i]).text, names[i]);
    assert_string_equal(shown_name("/nix/store/b6gvzjyb2pg0kjfwrjmg1vfhh54ad73z-weft/a.so").text,
                        "/nix/store/<hidden>-weft/a.so");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_mistake_shows_a_key_or_an_address),
        cmocka_unit_test(random_keys_are_hidden_within_any_text),
        cmocka_unit_test(hosts_paths_and_lists_are_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
