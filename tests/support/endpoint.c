/* Opening endpoints, and reading what they say about themselves. */
#include "internal.h"

#include <stdarg.h>

weft_endpoint *open_endpoint(const char *format, ...)
{
    char settings[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(settings, sizeof settings, format, arguments);
    va_end(arguments);
    weft_endpoint *endpoint;
    CHECK_OK(weft_open(settings, &endpoint));
    return endpoint;
}

weft_peer add_endpoint(weft_endpoint *endpoint, weft_endpoint *peer)
{
    char address[WEFT_ADDRESS_MAX];
    weft_peer number;
    CHECK_OK(weft_address(peer, address));
    CHECK_OK(weft_peer_add(endpoint, address, &number));
    return number;
}

weft_peer_report report_of(weft_endpoint *endpoint, weft_peer peer)
{
    weft_peer_report report = WEFT_PEER_REPORT_INIT;
    CHECK_OK(weft_peer_info(endpoint, peer, &report));
    return report;
}

const char *describe(weft_endpoint *endpoint)
{
    static char text[65536];
    int length = weft_describe(endpoint, text, sizeof text);
    CHECK(length > 0 && (size_t)length < sizeof text);
    return text;
}

static const char *value_of(weft_endpoint *endpoint, const char *kind, const char *name)
{
    char label[64];
    (void)snprintf(label, sizeof label, "%s %s=", kind, name);
    const char *text = describe(endpoint);
    CHECK_TEXT(text, label);
    return strstr(text, label) + strlen(label);
}

uint64_t counter(weft_endpoint *endpoint, const char *name)
{
    return strtoull(value_of(endpoint, "counter", name), NULL, 10);
}

size_t size_setting(weft_endpoint *endpoint, const char *name)
{
    char *unit;
    size_t number = strtoull(value_of(endpoint, "setting", name), &unit, 10);
    switch (*unit) {
    case 'k':
    case 'K':
        return number * KIB;
    case 'm':
    case 'M':
        return number * MIB;
    default:
        return number;
    }
}

uint16_t port_of(weft_endpoint *endpoint)
{
    const char *line = strstr(describe(endpoint), "\nlisten ");
    CHECK(line);
    const char *colon = memrchr(line + 1, ':', strcspn(line + 1, "\n"));
    CHECK(colon);
    return (uint16_t)strtoul(colon + 1, NULL, 10);
}

weft_peer deliver(weft_endpoint *from, weft_peer peer, weft_endpoint *to)
{
    static uint64_t tag;
    uint8_t data[200];
    uint8_t buffer[sizeof data];
    weft_event status;
    uint64_t before = report_of(from, peer).bytes_sent;
    pattern_fill(data, sizeof data, ++tag);
    CHECK_OK(weft_send(from, peer, 0, tag, data, sizeof data));
    CHECK_OK(weft_recv(to, WEFT_ANY_PEER, 0, WEFT_ANY_TAG, buffer, sizeof buffer, &status));
    CHECK_EQ(status.tag, tag);
    CHECK_EQ(status.length, sizeof data);
    pattern_check(buffer, sizeof buffer, tag);

    weft_peer_report report = report_of(from, peer);
    CHECK_TEXT(report.provider, harness_options.provider);
    CHECK_LE(before + sizeof data, report.bytes_sent);
    return status.peer;
}
