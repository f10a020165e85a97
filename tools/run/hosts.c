/* The hosts of a job: read from a file or a list, and given their ranks. */
#include "hosts.h"
#include "../command.h"
#include "host_range.h"
#include "ssh_channel.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BLANKS " \t"
#define WORD_ENDS BLANKS ","
#define DIGITS "0123456789"
#define UNSTATED UINT32_MAX

enum { FILE_BYTES_MAX = 1 << 20, SHOWN_MAX = 80, PATTERN_BYTES = 4096 };
/* Repeats add slots, so ranges may give more names than there can be hosts. */
enum { RANGE_NAMES_MAX = 65536 };
#define TOO_MANY_HOSTS "is past the limit of 256 hosts; use mpirun or srun for such a job"

static const char command[] = "weft run";

/* A line of a file, or an item of a list, and the host or range that was read from it last. */
struct entry {
    const char *source, *unit;
    unsigned number;
    const char *text;     /* without its comment */
    const char *at;       /* what is yet to be read */
    bool blanks_separate; /* or else a second name is taken for a mistake */
    char pattern[PATTERN_BYTES], user[HOST_NAME_BYTES];
    uint32_t slots, max_slots;
};

static _Noreturn void refuse(const struct entry *entry, const char *why)
{
    const struct shown line =
        shown_text(reads_as_names(entry->text, BLANKS) ? entry->text : HIDDEN_TEXT);
    char shown[4 * SHOWN_MAX + 1] = "", *end = shown;
    for (size_t i = 0; line.text[i] && i < SHOWN_MAX; i++) {
        const unsigned char letter = line.text[i] == '\t' ? ' ' : line.text[i];
        end += sprintf(end, isprint(letter) ? "%c" : "\\x%02x", letter);
    }
    usage_error(command, "%s, %s %u: \"%s\" %s. Write HOST, HOST:N or HOST slots=N.", entry->source,
                entry->unit, entry->number, shown, why);
}

static void advance(struct entry *entry, size_t length)
{
    entry->at += length;
    entry->at += strspn(entry->at, BLANKS);
}

static bool take(struct entry *entry, const char *word)
{
    const bool found = strncasecmp(entry->at, word, strlen(word)) == 0;
    if (found)
        advance(entry, strlen(word));
    return found;
}

static bool take_key(struct entry *entry, const char *key)
{
    const char *const start = entry->at;
    if (take(entry, key) && take(entry, "="))
        return true;
    entry->at = start;
    return false;
}

static void take_count(struct entry *entry, uint32_t *count)
{
    const size_t length = strcspn(entry->at, WORD_ENDS);
    const unsigned long number = strtoul(entry->at, NULL, 10);
    if (length == 0 || strspn(entry->at, DIGITS) != length || number > RANKS_MAX)
        refuse(entry, "has a count that is not a whole number up to 4096");
    if (*count != UNSTATED)
        refuse(entry, "gives its count twice");
    *count = (uint32_t)number;
    advance(entry, length);
}

/* Up to the first of `ends` outside brackets. */
static size_t span_to(const char *text, const char *ends)
{
    size_t length = 0;
    for (bool inside = false; text[length] && (inside || !strchr(ends, text[length])); length++)
        inside = text[length] == '[' || (inside && text[length] != ']');
    return length;
}

/* What ssh or a shell could take for anything but a name is refused. */
static void check_name(const struct entry *entry, const char *name, size_t length)
{
    bool valid =
        length < HOST_NAME_BYTES && (isalnum((unsigned char)*name) || *name == ':' || *name == '_');
    for (size_t i = 0; i < length; i++)
        valid &= isalnum((unsigned char)name[i]) || strchr("._-@:%", name[i]);
    if (!valid || strspn(name, DIGITS) >= length || name[length - 1] == '@')
        refuse(entry, "has a name that is not a host's or a user's");
    /* ssh would show it, and ask DNS for it. A real name may have a shorter random part. */
    if (random_length(name, name) >= 2 * (size_t)KEY_LENGTH_MIN ||
        (strncmp(name, "weft.", 5) == 0 && random_length(name, name + 5) > 0))
        refuse(entry, "looks like a key or an address");
}

static void take_user(struct entry *entry, size_t length)
{
    check_name(entry, entry->at, length);
    snprintf(entry->user, sizeof entry->user, "%.*s", (int)length, entry->at);
    advance(entry, length);
}

static void take_host(struct entry *entry)
{
    const size_t user = strcspn(entry->at, WORD_ENDS "@");
    if (entry->at[user] == '@') {
        take_user(entry, user);
        advance(entry, 1);
    }
    const char *const at = entry->at;
    const size_t word = strcspn(at, WORD_ENDS);
    const bool is_ipv6 = memchr(at, ':', word) != memrchr(at, ':', word);
    const bool bracketed =
        *at == '[' && at[1 + strspn(at + 1, DIGITS ",-")] != ']' && take(entry, "[");
    const size_t length = bracketed ? strcspn(entry->at, "]")
                          : is_ipv6 ? word
                                    : span_to(at, WORD_ENDS ":*");
    if (length >= sizeof entry->pattern)
        refuse(entry, "is too long");
    memcpy(entry->pattern, entry->at, length);
    entry->pattern[length] = '\0';
    advance(entry, length);
    if (bracketed && !take(entry, "]"))
        refuse(entry, "has colons or brackets, but no IPv6 address");
    entry->blanks_separate |= strchr(entry->pattern, '[') != NULL;
}

static bool is_at_host(const struct entry *entry)
{
    const char *const after = entry->at + span_to(entry->at, WORD_ENDS "=");
    return entry->blanks_separate && isblank((unsigned char)entry->at[-1]) &&
           after[strspn(after, BLANKS)] != '=';
}

static void take_words(struct entry *entry)
{
    const size_t digits = strspn(entry->at, DIGITS);
    if (take(entry, ":") || take(entry, "*") ||
        (digits > 0 && (!entry->blanks_separate || digits == strcspn(entry->at, WORD_ENDS))))
        take_count(entry, &entry->slots);
    while (*entry->at && *entry->at != ',' && !is_at_host(entry)) {
        if (take_key(entry, "slots") || take_key(entry, "cpu") || take_key(entry, "count"))
            take_count(entry, &entry->slots);
        else if (take_key(entry, "max_slots") || take_key(entry, "max-slots"))
            take_count(entry, &entry->max_slots);
        else if (take_key(entry, "user") || take_key(entry, "username"))
            take_user(entry, strcspn(entry->at, WORD_ENDS));
        else if (take_key(entry, "ifhn") || take_key(entry, "binding"))
            advance(entry, strcspn(entry->at, BLANKS)); /* weft finds paths, and binds nothing */
        else
            refuse(entry, "has more after the host than a count, max_slots= and user=");
    }
    if (entry->slots == UNSTATED)
        entry->slots = entry->max_slots == UNSTATED ? 1 : entry->max_slots;
    if (entry->slots > entry->max_slots)
        refuse(entry, "has more slots than max_slots");
}

static void add_host(struct hosts *hosts, const struct entry *entry, const char *machine)
{
    char name[HOST_NAME_BYTES];
    struct in6_addr address;
    check_name(entry, machine, strlen(machine));
    snprintf(name, sizeof name, "%.*s", (int)strcspn(machine, "%"), machine);
    if (strchr(name, ':') && inet_pton(AF_INET6, name, &address) != 1)
        refuse(entry, "has colons or brackets, but no IPv6 address");
    if (snprintf(name, sizeof name, "%s%s%s", entry->user, *entry->user ? "@" : "", machine) >=
        (int)sizeof name)
        refuse(entry, "is too long");
    struct host *host = hosts->all;
    while (host < hosts->all + hosts->count && strcasecmp(host->name, name) != 0)
        host++;
    if (host == hosts->all + HOSTS_MAX)
        refuse(entry, TOO_MANY_HOSTS);
    if (host == hosts->all + hosts->count) {
        memcpy(host->name, name, sizeof name);
        hosts->count++;
    }
    host->slots += entry->slots;
    host->max_slots = MIN(host->max_slots + MIN(entry->max_slots, RANKS_MAX), RANKS_MAX);
    if (host->slots > 64 * RANKS_MAX)
        refuse(entry, "adds up to too many slots");
}

static void add_range(struct hosts *hosts, const struct entry *entry)
{
    const uint32_t count = host_range_count(entry->pattern);
    if (count == 0)
        refuse(entry, "has a range that is not like node[1-4,7], with the lower number first");
    if (count > RANGE_NAMES_MAX)
        refuse(entry, TOO_MANY_HOSTS);
    hosts->range_names += count > 1 ? count : 0;
    if (hosts->range_names > RANGE_NAMES_MAX)
        refuse(entry, "is past the limit of 65536 names from ranges; give counts for repeats");
    for (uint32_t index = 0; index < count; index++) {
        char machine[HOST_NAME_BYTES + 1];
        host_range_name(entry->pattern, index, machine, sizeof machine);
        add_host(hosts, entry, machine);
    }
}

static void add(struct hosts *hosts, struct entry *entry, const char *text)
{
    const bool blanks_separate = entry->blanks_separate;
    entry->at = entry->text = text + strspn(text, BLANKS);
    while (*entry->at) {
        if (take(entry, ","))
            continue;
        entry->slots = entry->max_slots = UNSTATED;
        *entry->user = '\0';
        take_host(entry);
        take_words(entry);
        add_range(hosts, entry);
    }
    entry->blanks_separate = blanks_separate;
}

void hosts_read_file(struct hosts *hosts, const char *file)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    static char bytes[FILE_BYTES_MAX + 1];
    FILE *const stream = fopen(file, "re");
    const size_t length = stream ? fread(bytes, 1, sizeof bytes, stream) : 0;
    if (!stream || ferror(stream))
        usage_error(command, "cannot read the host file \"%s\": %s", shown_name(file).text,
                    strerror(errno));
    fclose(stream);
    if (length > FILE_BYTES_MAX || memchr(bytes, '\0', length))
        usage_error(command, "the host file \"%s\" is not UTF-8 text of up to 1 MiB", file);
    bytes[length] = '\0';
    char *line = bytes + (strncmp(bytes, byte_order_mark, 3) == 0 ? 3 : 0);
    for (struct entry entry = {file, "line", 1}; *line; entry.number++) {
        char *const end = line + strcspn(line, "\r\n");
        char *const next = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        line[strcspn(line, "#\r\n")] = '\0';
        add(hosts, &entry, line);
        line = next;
    }
    if (hosts->count == 0)
        usage_error(command, "the host file \"%s\" names no host", file);
}

void hosts_read_list(struct hosts *hosts, const char *text)
{
    char *const copy = must_have(strdup(text)), *item = copy;
    for (struct entry entry = {"--hosts", "item", 1, .blanks_separate = true}; *item;
         entry.number++) {
        char *const end = item + span_to(item, ",\n"), *const next = end + (*end != '\0');
        *end = '\0';
        add(hosts, &entry, item);
        item = next;
    }
    free(copy);
    if (hosts->count == 0)
        usage_error(command, "--hosts names no host");
}

static _Noreturn void refuse_ranks(const struct hosts *hosts, uint32_t ranks, uint32_t room,
                                   bool oversubscribe)
{
    fprintf(stderr, "%s: %u rank%s asked for, but the hosts have %u %s:\n", command, ranks,
            ranks == 1 ? " was" : "s were", room, oversubscribe ? "max_slots" : "slots");
    for (const struct host *host = hosts->all; host < hosts->all + hosts->count; host++)
        fprintf(stderr, "  %-24s %u\n", host->name, oversubscribe ? host->max_slots : host->slots);
    fprintf(stderr, "Ask for fewer, or %s.\n",
            oversubscribe ? "raise max_slots" : "allow more with --oversubscribe");
    exit(EXIT_USAGE);
}

uint32_t hosts_place(struct hosts *hosts, uint32_t ranks, bool oversubscribe)
{
    struct host *const end = hosts->all + hosts->count;
    uint32_t slots = 0, max_slots = 0, placed = 0;
    for (struct host *host = hosts->all; host < end; host++) {
        host->max_slots = host->slots ? host->max_slots : 0;
        slots += host->slots;
        max_slots += host->max_slots;
    }
    if (slots == 0 || (ranks == 0 && slots > RANKS_MAX))
        usage_error(command, "the hosts have %u slots, and a job has 1 to %d ranks; change them%s",
                    slots, RANKS_MAX, slots ? ", or give -n" : "");
    ranks = ranks ? ranks : slots;
    if (ranks > (oversubscribe ? max_slots : slots))
        refuse_ranks(hosts, ranks, oversubscribe ? max_slots : slots, oversubscribe);
    for (struct host *host = hosts->all; host < end; host++)
        placed += host->count = MIN(host->slots, ranks - placed);
    for (uint32_t turn = 0; placed < ranks; turn++) {
        struct host *const host = &hosts->all[turn % hosts->count];
        placed += host->count < host->max_slots;
        host->count += host->count < host->max_slots;
    }
    hosts->count = placed = 0;
    for (struct host *host = hosts->all; host < end; host++) {
        host->first = placed;
        placed += host->count;
        if (host->count > 0)
            hosts->all[hosts->count++] = *host;
    }
    return ranks;
}

const char *host_machine(const struct host *host)
{
    const char *const at = strrchr(host->name, '@');
    return at ? at + 1 : host->name;
}
