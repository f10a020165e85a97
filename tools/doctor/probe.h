/* The two ends of a path under test. Each host has one target, which listens and answers, and a
 * prober, which only connects. So a probe tries one direction, and nothing connects back. */
#ifndef DOCTOR_PROBE_H
#define DOCTOR_PROBE_H

#include <weft.h>

#include "support.h"

/* A hello is answered by "RANK PATH", where the path is the one that the target sees, with the
 * key of its region as the immediate data. An echo is answered by as many bytes of the pattern, or
 * by none if they came damaged. Answers keep the tag. */
enum { CHANNEL_HELLO, CHANNEL_ECHO, PROBE_CHANNELS };
enum { REGION_SIZE = 1 << 20, ECHO_MAX = 16384 };

/* The same on every host, and ECHO_MAX long. */
const uint8_t *echo_pattern(void);

/* An origin is an endpoint that probes start from. It has only one session with each target. */
enum { ORIGINS_MAX = 128 };

#define NO_ANSWER "no answer in time"

/* Of two endpoints, the one with the lower GUID offers its RDMA ports in turn, and a probe lasts
 * for PAIRINGS offers. A target with more ports might never come to the probe's fabric. So then the
 * probe of a verbs device must offer, and the target answers with the port that matches it. */
enum { PAIRINGS = 3 };
enum role { ROLE_ANY, ROLE_OFFERS, ROLE_ANSWERS };

/* As weft_open(), but it opens again until the random GUID is in the role's half of the range. */
int open_in_role(const char *settings, enum role role, weft_endpoint **endpoint);

struct target;
struct prober;

/* Returns NULL with weft_last_error(). `settings` come on top of the user's. */
struct target *target_open(const char *settings, uint32_t rank, double timeout, enum role role);
/* {"address", "port"} */
json_t *target_describe(const struct target *target);
void target_close(struct target *target);

/* `paths` is [{"origin", "provider", "device", "address", "rank", "rdma"}]. An empty provider
 * leaves the choice to weft, and "rdma" gives it the time to try several routes. */
struct prober *prober_open(const char *settings, const json_t *paths, double timeout,
                           bool probes_offer);
/* Tries at once all paths with "rdma", or all without. */
void prober_try(struct prober *prober, bool rdma);
/* [{"passed", "reached", "works", "refused", "error", "provider", "route", "cipher",
 * "seen_as", "passed_over"}], in the order of `paths`. */
json_t *prober_results(const struct prober *prober);
/* {"latency", "bandwidth"} in seconds and bytes a second, or {"error"}. */
json_t *prober_measure(struct prober *prober, size_t index);
void prober_close(struct prober *prober);

#endif
