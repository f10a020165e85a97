/* The hosts of a job: read from a file or a list, and given their ranks. */
#include "hosts.h"
#include "../command.h"
#include "ssh_channel.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define BLANKS " \t"
#define DIGITS "0123456789"
#define UNSTATED UINT32_MAX

enum { FILE_BYTES_MAX = 1 << 20, SHOWN_MAX = 80 };

static const char command[] = "weft run";

/* A line of a file, or an item of a list. */
struct entry {
    const char *source, *unit;
    unsigned number;
    const char *text; /* without its comment */
    const char *at;   /* what is yet to be read */
    char name[HOST_NAME_BYTES], user[HOST_NAME_BYTES];
    uint32_t slots, max_slots;
};

static _Noreturn void refuse(const struct entry *entry, const char *why)
{
    char shown[4 * SHOWN_MAX + 1] = "", *end = shown;
    for (size_t i = 0; entry->text[i] && i < SHOWN_MAX; i++) {
        const unsigned char letter = entry->text[i] == '\t' ? ' ' : entry->text[i];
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
    const size_t length = strcspn(entry->at, BLANKS);
    const unsigned long number = strtoul(entry->at, NULL, 10);
    if (length == 0 || strspn(entry->at, DIGITS) != length || number > RANKS_MAX)
        refuse(entry, "has a count that is not a whole number up to 4096");
    if (*count != UNSTATED)
        refuse(entry, "gives its count twice");
    *count = (uint32_t)number;
    advance(entry, length);
}

/* What ssh or a shell could take for anything but a name is refused. */
static void take_name(struct entry *entry, size_t length, char name[HOST_NAME_BYTES])
{
    bool valid = length < HOST_NAME_BYTES &&
                 (isalnum((unsigned char)*entry->at) || *entry->at == ':' || *entry->at == '_');
    for (size_t i = 0; i < length; i++)
        valid &= isalnum((unsigned char)entry->at[i]) || strchr("._-@:%", entry->at[i]);
    if (!valid || strspn(entry->at, DIGITS) >= length || entry->at[length - 1] == '@')
        refuse(entry, "has a name that is not a host's or a user's");
    snprintf(name, HOST_NAME_BYTES, "%.*s", (int)length, entry->at);
    advance(entry, length);
}

static void take_host(struct entry *entry)
{
    const size_t user = strcspn(entry->at, BLANKS "@");
    if (entry->at[user] == '@') {
        take_name(entry, user, entry->user);
        advance(entry, 1);
    }
    const size_t word = strcspn(entry->at, BLANKS);
    const bool is_ipv6 = memchr(entry->at, ':', word) != memrchr(entry->at, ':', word);
    const bool bracketed = take(entry, "[");
    take_name(entry,
              bracketed ? strcspn(entry->at, "]")
              : is_ipv6 ? word
                        : strcspn(entry->at, BLANKS ":"),
              entry->name);
    struct in6_addr address;
    char literal[HOST_NAME_BYTES];
    snprintf(literal, sizeof literal, "%.*s", (int)strcspn(entry->name, "%"), entry->name);
    if ((bracketed && !take(entry, "]")) ||
        (strchr(literal, ':') && inet_pton(AF_INET6, literal, &address) != 1))
        refuse(entry, "has colons or brackets, but no IPv6 address");
}

static void take_words(struct entry *entry)
{
    if (take(entry, ":") || isdigit((unsigned char)*entry->at))
        take_count(entry, &entry->slots);
    while (*entry->at) {
        if (take_key(entry, "slots") || take_key(entry, "cpu") || take_key(entry, "count"))
            take_count(entry, &entry->slots);
        else if (take_key(entry, "max_slots") || take_key(entry, "max-slots"))
            take_count(entry, &entry->max_slots);
        else if (take_key(entry, "user") || take_key(entry, "username"))
            take_name(entry, strcspn(entry->at, BLANKS), entry->user);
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

static void add(struct hosts *hosts, struct entry entry)
{
    char name[HOST_NAME_BYTES];
    entry.at = entry.text += strspn(entry.text, BLANKS);
    entry.slots = entry.max_slots = UNSTATED;
    if (!*entry.at)
        return;
    take_host(&entry);
    take_words(&entry);
    if (snprintf(name, sizeof name, "%s%s%s", entry.user, *entry.user ? "@" : "", entry.name) >=
        (int)sizeof name)
        refuse(&entry, "is too long");
    struct host *host = hosts->all;
    while (host < hosts->all + hosts->count && strcasecmp(host->name, name) != 0)
        host++;
    if (host == hosts->all + HOSTS_MAX)
        refuse(&entry, "is past the limit of 256 hosts; use mpirun or srun for such a job");
    if (host == hosts->all + hosts->count) {
        memcpy(host->name, name, sizeof name);
        hosts->count++;
    }
    host->slots += entry.slots;
    host->max_slots = MIN(host->max_slots + MIN(entry.max_slots, RANKS_MAX), RANKS_MAX);
    if (host->slots > 64 * RANKS_MAX)
        refuse(&entry, "adds up to too many slots");
}

void hosts_read_file(struct hosts *hosts, const char *file)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    static char bytes[FILE_BYTES_MAX + 1];
    FILE *const stream = fopen(file, "re");
    const size_t length = stream ? fread(bytes, 1, sizeof bytes, stream) : 0;
    if (!stream || ferror(stream))
        usage_error(command, "cannot read the host file \"%s\": %s", file, strerror(errno));
    fclose(stream);
    if (length > FILE_BYTES_MAX || memchr(bytes, '\0', length))
        usage_error(command, "the host file \"%s\" is not UTF-8 text of up to 1 MiB", file);
    bytes[length] = '\0';
    char *line = bytes + (strncmp(bytes, byte_order_mark, 3) == 0 ? 3 : 0);
    for (unsigned number = 1; *line; number++) {
        char *const end = line + strcspn(line, "\r\n");
        char *const next = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        line[strcspn(line, "#\r\n")] = '\0';
        add(hosts, (struct entry){file, "line", number, line});
        line = next;
    }
    if (hosts->count == 0)
        usage_error(command, "the host file \"%s\" names no host", file);
}

void hosts_read_list(struct hosts *hosts, const char *text)
{
    char *const copy = must_have(strdup(text)), *list = copy;
    for (unsigned number = 1; list; number++)
        add(hosts, (struct entry){"--hosts", "item", number, strsep(&list, ",\n")});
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
