/* What every layer of one endpoint shares. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/list.h"
#include "base/pool.h"
#include "base/settings.h"
#include "base/timers.h"

struct base {
    struct pool pool;
    struct timers timers;
    struct settings settings;
};

#define LOG(base, level, ...) log_line((base)->settings.log, WEFT_LOG_##level, __VA_ARGS__)
