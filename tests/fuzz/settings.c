/* Any string of settings is refused with words, or gives values within their limits. */
#include "fuzz.h"
#include "net/net.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct settings settings;
    struct interface all[2] = {{.name = "eth0", .label = "eth0:1"}, {.name = "lo", .label = "lo"}};
    struct interfaces interfaces = {all, 2, 2, false};
    char *string = strndup((const char *)data, size);
    REQUIRE(string && ip_parse("fd00::1", &all[0].address) &&
            ip_parse("127.0.0.1", &all[1].address));
    error_set("%s", "");
    if (settings_read(&settings, string) == WEFT_OK) {
        REQUIRE(settings.eager_limit <= EAGER_LIMIT_MAX && settings.max_rails <= RAILS_MAX);
        REQUIRE(settings.ports.first <= settings.ports.last);
        if (interfaces_select(&interfaces, settings.if_include, settings.if_exclude) == WEFT_OK)
            REQUIRE(all[0].selected);
    } else {
        REQUIRE(*weft_last_error());
    }
    settings_destroy(&settings);
    free(string);
    return 0;
}
