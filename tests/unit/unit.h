/* What every unit test includes. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/base.h"
#include "base/bytes.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define assert_contains(text, part) assert_non_null(strstr(text, part))

/* The same numbers in every run. */
static inline uint32_t random_below(uint32_t limit)
{
    static unsigned short seed[3] = {1, 2, 3};
    return (uint32_t)nrand48(seed) % limit;
}
