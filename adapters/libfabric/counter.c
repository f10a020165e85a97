/* Counters of an endpoint's own completed operations. */
#include "adapter.h"

static struct counter *counter_of(struct fid_cntr *fid)
{
    return container_of(fid, struct counter, fid);
}

static uint64_t read_word(struct counter *counter, const uint64_t *word)
{
    lock(counter->domain);
    domain_progress(counter->domain, counter);
    const uint64_t value = *word;
    unlock(counter->domain, 0);
    return value;
}

static int change_word(struct counter *counter, uint64_t *word, bool adds, uint64_t value)
{
    lock(counter->domain);
    *word = adds ? *word + value : value;
    wait_signal(&counter->wait);
    return (int)unlock(counter->domain, 0);
}

static uint64_t read_value(struct fid_cntr *fid)
{
    return read_word(counter_of(fid), &counter_of(fid)->value);
}

static uint64_t read_errors(struct fid_cntr *fid)
{
    return read_word(counter_of(fid), &counter_of(fid)->errors);
}

static int add_value(struct fid_cntr *fid, uint64_t value)
{
    return change_word(counter_of(fid), &counter_of(fid)->value, true, value);
}

static int set_value(struct fid_cntr *fid, uint64_t value)
{
    return change_word(counter_of(fid), &counter_of(fid)->value, false, value);
}

static int add_errors(struct fid_cntr *fid, uint64_t value)
{
    return change_word(counter_of(fid), &counter_of(fid)->errors, true, value);
}

static int set_errors(struct fid_cntr *fid, uint64_t value)
{
    return change_word(counter_of(fid), &counter_of(fid)->errors, false, value);
}

static int await_value(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
    struct counter *const counter = counter_of(fid);
    const uint64_t deadline = deadline_after(timeout);
    int result;
    if (counter->wait.kind == FI_WAIT_NONE)
        return -FI_EINVAL;
    lock(counter->domain);
    const uint64_t errors = counter->errors;
    do {
        domain_progress(counter->domain, counter);
        result = counter->value >= threshold ? 0
                 : counter->errors != errors ? -FI_EAVAIL
                                             : -FI_ETIMEDOUT;
    } while (result == -FI_ETIMEDOUT && domain_wait(counter->domain, counter, deadline));
    return (int)unlock(counter->domain, result);
}

/* Returns -FI_EAGAIN once for each change. A read cannot reset the wait object instead, since it
 * shows only the value or only the errors. */
int counter_try_wait(struct fid *fid)
{
    struct counter *const counter = container_of(fid, struct counter, fid.fid);
    lock(counter->domain);
    domain_progress(counter->domain, counter);
    const int result = wait_try(&counter->wait);
    wait_reset(&counter->wait);
    return (int)unlock(counter->domain, result);
}

static int counter_control(struct fid *fid, int command, void *argument)
{
    return wait_control(&container_of(fid, struct counter, fid.fid)->wait, command, argument);
}

static int counter_close(struct fid *fid)
{
    struct counter *const counter = container_of(fid, struct counter, fid.fid);
    const int result = domain_release(counter->domain, counter);
    if (result == 0) {
        wait_close(&counter->wait);
        free(counter);
    }
    return result;
}

int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
                 void *context)
{
    static struct fi_ops fid_ops = FID_OPS(counter_close, UNSUPPORTED, counter_control);
    static struct fi_ops_cntr ops = {.size = sizeof ops,
                                     .read = read_value,
                                     .readerr = read_errors,
                                     .add = add_value,
                                     .set = set_value,
                                     .wait = await_value,
                                     .adderr = add_errors,
                                     .seterr = set_errors};
    if (attr->events != FI_CNTR_EVENTS_COMP)
        return -FI_ENOSYS;
    if (attr->flags)
        return -FI_EBADFLAGS;
    struct counter *const counter = calloc(1, sizeof *counter);
    if (!counter)
        return -FI_ENOMEM;
    const int result = wait_open(&counter->wait, attr->wait_obj);
    if (result != 0) {
        free(counter);
        return result;
    }
    counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &fid_ops}, &ops};
    counter->domain = domain_of(domain);
    counter->domain->references++;
    *opened = &counter->fid;
    return 0;
}
