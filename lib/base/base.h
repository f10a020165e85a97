/* What lib/base exports to the other folders, and the state that one endpoint's layers share. */
#pragma once

#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "base/frame.h"
#include "base/hints.h"
#include "base/index.h"
#include "base/launcher.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/pool.h"
#include "base/probe.h"
#include "base/process.h"
#include "base/running_clock.h"
#include "base/secret.h"
#include "base/settings.h"
#include "base/slots.h"
#include "base/span.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/timers.h"
#include "base/values.h"

/* How long an idle endpoint waits before it frees spare buffers, or sends an ack by itself. With a
 * short delay, a rank with many peers sends as many acks as messages. */
#define IDLE_DELAY (400 * MILLISECOND)

struct base {
    struct pool pool;
    struct timers timers;
    struct settings settings;
    struct prober prober;
    uint64_t registrations; /* see weft_core.registrations */
};

/* Lets the other ranks of this process's job copy from and to it, where Yama would refuse. */
void yama_admit_job(const struct base *base);

#define LOG(base, level, ...) log_line((base)->settings.log, WEFT_LOG_##level, __VA_ARGS__)
