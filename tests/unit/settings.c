/* Settings as people type them, and the text of messages. */
#include "unit.h"

#include "base/settings.h"
#include "base/timers.h"

TEST(units_case_and_spaces_are_understood)
{
    static const struct {
        const char *typed, *name;
        uint64_t value;
    } rows[] = {
        {"", "eager_limit", 32768},
        {"eager_limit=", "eager_limit", 32768},
        {" EAGER_LIMIT = 1.5 kb ", "eager_limit", 1536},
        {"spin=0.25ms", "spin", 250 * MICROSECOND},
        {"spin=0", "spin", 0},
        {"join_timeout=2", "join_timeout", 2 * SECOND},
        {"keeper=No", "keeper", 0},
        {"size=010", "size", 10},
        {"size=0x10", "size", 16},
        {"", "rank", UNSET},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct settings settings;
        assert_int_equal(settings_read(&settings, rows[i].typed), WEFT_OK);
        assert_int_equal(settings_number(&settings, rows[i].name), rows[i].value);
        settings_destroy(&settings);
    }
}

TEST(a_value_runs_to_the_next_name_or_its_quote)
{
    struct settings settings;
    assert_int_equal(settings_read(&settings, "if_include=a, b key='a key with x y=z' ports=5 - 9"),
                     WEFT_OK);
    assert_string_equal(settings.if_include, "a, b");
    assert_string_equal(settings.key, "a key with x y=z");
    assert_int_equal(settings.ports.first, 5);
    assert_int_equal(settings.ports.last, 9);
    settings_destroy(&settings);
    assert_int_equal(settings_read(&settings, "advertise=a,gateway:7, key='a-long-key,log=c'"),
                     WEFT_OK);
    assert_string_equal(settings.advertise, "a,gateway:7,");
    assert_string_equal(settings.key, "a-long-key,log=c");
    settings_destroy(&settings);
    assert_int_equal(settings_read(&settings, "key=aGkgdGhlcmU= key log=off"), WEFT_OK);
    assert_string_equal(settings.key, "aGkgdGhlcmU= key");
    settings_destroy(&settings);
}

TEST(a_module_has_the_settings_that_it_asks_for)
{
    struct settings settings;
    assert_int_equal(setenv("WEFT_MODULE_A", "outer", 1), 0);
    assert_int_equal(setenv("WEFT_MODULE_B", "two", 1), 0);
    assert_int_equal(settings_read(&settings, "Module_A = one, more keeper=off"), WEFT_OK);
    assert_string_equal(settings_ask(&settings, "module_a"), "one, more");
    assert_string_equal(settings_ask(&settings, "module_c"), "");
    assert_int_equal(settings_check_asked(&settings), WEFT_ERR_SETTING);
    assert_contains(weft_last_error(), "\"module_b\" in the environment");
    assert_string_equal(settings_ask(&settings, "module_b"), "two");
    assert_int_equal(settings_check_asked(&settings), WEFT_OK);
    settings_destroy(&settings);
    unsetenv("WEFT_MODULE_A");
    unsetenv("WEFT_MODULE_B");
}

TEST(variables_that_locate_an_installation_are_no_settings)
{
    static const char *const names[] = {"WEFT_ROOT",   "WEFT_DIR",  "WEFT_HOME",   "WEFT_VERSION",
                                        "WEFT_PREFIX", "WEFT_PATH", "WEFT_LIB_DIR"};
    struct settings settings;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        setenv(names[i], "/opt/weft", 1);
    assert_int_equal(settings_read(&settings, NULL), WEFT_OK);
    settings_destroy(&settings);

    setenv("WEFT_SHM_DIR", "/run/weft", 1);
    assert_int_equal(settings_read(&settings, NULL), WEFT_ERR_SETTING);
    assert_contains(weft_last_error(), "\"WEFT_SHM_DIR\" in the environment");
    settings_destroy(&settings);
    unsetenv("WEFT_SHM_DIR");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
}

TEST(mistakes_are_explained)
{
    static const char *const rows[][2] = {
        {"prots=1", "\"prots\""},
        {"ports=9-5", "first: 5-9"},
        {"ports=65536", "1 to 65535"},
        {"size=-1", "whole number"},
        {"size=18446744073709551617", "out of range"},
        {"spin=1,5s", "not a duration"},
        {"spin=50", "with a unit"},
        {"module_=1", "unknown setting"},
        {"module_a\033=1", "unknown setting"},
        {"keeper", "NAME=VALUE"},
        {"key='a", "closing quote"},
        {"key=hush-for-15-...", "weft keygen"},
        {"verbose key=hush", "at \"verbose\"."},
        {"key hush", "at \"key\"."},
        {"key:hush", "at \"key\"."},
        {"ports=1,key=hush", "value of ports seems to run"},
        {"if_include=a;KEY=hush", "value of if_include seems to run"},
        {"ports=1,kye=hush", "value of ports seems to run"},
        {"ports=key=hush", "value of ports seems to run"},
        {"ports= key hush", "value of ports seems to run"},
        {"ports=1, key: hush", "value of ports seems to run"},
        {"key=hush,log =info", "value of key seems to run"},
        {"key=hush, log=info", "value of key seems to run"},
        {"log='info',key=hush", "unknown setting \",key\""},
        {"key = hushEjRWeJCrze8SNFZ4kA==", "key='VALUE'"},
        {"log=info key:hushEjRWeJCrze8SNFZ4kA= spin=0", "key='VALUE'"},
        {"hushEjRWeJCrze8SNFZ4kA=", "key='VALUE'"},
        {"handshake_timeout_seconds=5", "\"handshake_timeout_seconds\""},
        {"handshake_timeout_seconds = 5", "\"handshake_timeout_seconds\""},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct settings settings;
        assert_int_equal(settings_read(&settings, rows[i][0]), WEFT_ERR_SETTING);
        assert_contains(weft_last_error(), rows[i][1]);
        assert_null(strstr(weft_last_error(), "hush"));
        settings_destroy(&settings);
    }
}

TEST(text_is_cut_short_and_escaped)
{
    char buffer[4];
    struct text text = text_in(buffer, sizeof buffer);
    text_add(&text, "abcde");
    text_add(&text, "fg");
    assert_string_equal(buffer, "abc");
    assert_int_equal(text.length, 7);
    assert_string_equal(quoted("a\nb").text, "\"a\\x0ab\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(units_case_and_spaces_are_understood),
        cmocka_unit_test(a_value_runs_to_the_next_name_or_its_quote),
        cmocka_unit_test(a_module_has_the_settings_that_it_asks_for),
        cmocka_unit_test(variables_that_locate_an_installation_are_no_settings),
        cmocka_unit_test(mistakes_are_explained),
        cmocka_unit_test(text_is_cut_short_and_escaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
