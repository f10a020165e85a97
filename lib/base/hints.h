/* Hints that keep the path of a small message short. With link-time optimization, a FLAT function
 * takes in all that it calls, except what is RARE or APART. */
#pragma once

#define FLAT __attribute__((flatten))
#define RARE __attribute__((cold, noinline))
#define APART __attribute__((noinline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
