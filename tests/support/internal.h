/* What the driver and the ranks share, and cases need not know. */
#ifndef INTERNAL_H
#define INTERNAL_H

#include "harness.h"

#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT: gcc before 14 lacks it */
#endif
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
enum { SANITIZED = 1, THREAD_SANITIZED = 1 };
#elif defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { SANITIZED = 1, THREAD_SANITIZED = 0 };
#else
enum { SANITIZED = 0, THREAD_SANITIZED = 0 };
#endif

/* Notes travel on a rank's standard input and output, which any command prefix passes on. */
enum { NOTE_MEET = RANKS_MAX, NOTE_DYING };

struct note {
    uint32_t party; /* towards the driver, the rank that it is for; from it, the rank that wrote */
    char text[WEFT_ADDRESS_MAX];
};

bool note_read(int descriptor, struct note *note);
bool note_write(int descriptor, uint32_t party, const char *text);

struct harness_options {
    const char *provider;
    int patience;                  /* seconds */
    const char *prefix[RANKS_MAX]; /* shell words before a rank's command */
};
extern struct harness_options harness_options;

/* Runs a case's ranks to their end. Returns NULL, or what went wrong. */
const char *launch(const struct test_case *test);
int rank_main(const struct test_case *test, uint32_t rank);
/* Checks that every operation has completed, and frees them. */
void operations_end(void);

#endif
