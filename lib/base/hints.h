/* Compiler hints that keep the path of a small message short. With link-time optimization, a
 * FLATTEN function inlines everything that it calls, except COLD and NOINLINE functions. */
#pragma once

#define FLATTEN __attribute__((flatten))
#define COLD __attribute__((cold, noinline))
#define NOINLINE __attribute__((noinline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
