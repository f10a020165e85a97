/* Every setting of version 1 keeps its name and its meaning, in a string and in the environment. */
#include <ctype.h>

#include "stored.h"

static void check(const char *string, const char *name, const char *value, const char *number)
{
    struct settings settings;
    if (settings_read(&settings, string) != WEFT_OK)
        fail_msg("%s", weft_last_error());
    if (number)
        assert_int_equal(settings_number(&settings, name), strtoull(number, NULL, 10));
    else
        assert_string_equal(settings_text(&settings, name), value);
    settings_destroy(&settings);
}

/* Returns how many there are. */
static size_t check_stored(int release)
{
    FILE *const stream = stored_open(release, "settings");
    char line[256], string[512], variable[256];
    size_t count = 0;
    while (fgets(line, sizeof line, stream)) {
        char *rest;
        const char *const name = strtok_r(line, " \n", &rest);
        const char *const value = strtok_r(NULL, " \n", &rest);
        const char *const number = strtok_r(NULL, " \n", &rest);
        if (!name || *name == '#')
            continue;
        snprintf(string, sizeof string, "%s=%s", name, value);
        if (strcmp(name, "key") == 0) { /* the one announced break */
            assert_fails(weft_open(string, &(weft_endpoint *){NULL}), WEFT_ERR_SETTING,
                         "weft keygen");
            continue;
        }
        check(string, name, value, number);
        snprintf(variable, sizeof variable, "WEFT_%s", name);
        for (char *letter = variable; *letter; letter++)
            *letter = (char)toupper(*letter);
        setenv(variable, value, 1);
        check(NULL, name, value, number);
        unsetenv(variable);
        count++;
    }
    fclose(stream);
    return count;
}

TEST(stored_settings_are_read)
{
    assert_true(check_stored(1) > 40 && check_stored(2) > 10);
}

/* So a program that asks a later release for encryption never runs here without it. */
TEST(a_setting_of_a_later_release_is_refused_by_name)
{
    weft_endpoint *endpoint;
    assert_fails(weft_open("if_include=lo later=on", &endpoint), WEFT_ERR_SETTING, "later");
    setenv("WEFT_LATER", "on", 1);
    assert_fails(weft_open("if_include=lo", &endpoint), WEFT_ERR_SETTING, "WEFT_LATER");
    unsetenv("WEFT_LATER");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stored_settings_are_read),
        cmocka_unit_test(a_setting_of_a_later_release_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
