/* The mock's event queue, which holds only errors. */
#include <stdio.h>

#include "mock.h"

struct events {
    struct fid_eq fid;
    int error; /* the latest, until it is read */
};

void events_raise(struct domain *domain, int error)
{
    if (!domain->events) {
        fprintf(stderr, "efa mock: error %d, and no event queue\n", error);
        abort();
    }
    domain->events->error = error;
}

static ssize_t events_read(struct fid_eq *queue, uint32_t *event, void *buffer, size_t size,
                           uint64_t flags)
{
    (void)buffer, (void)size, (void)flags;
    *event = FI_NOTIFY;
    return ((struct events *)queue)->error ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t events_read_error(struct fid_eq *queue, struct fi_eq_err_entry *entry,
                                 uint64_t flags)
{
    struct events *const events = (struct events *)queue;
    (void)flags;
    if (!events->error)
        return -FI_EAGAIN;
    /* EFA negates the errors of its own calls, and not those of the card. */
    *entry =
        (struct fi_eq_err_entry){.err = events->error == FI_ENOMEM ? -FI_ENOMEM : events->error};
    events->error = 0;
    return sizeof *entry;
}

static int events_close(struct fid *fid)
{
    free(fid);
    return 0;
}

int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened,
                void *context)
{
    static struct fi_ops basics = {sizeof basics, .close = events_close};
    static struct fi_ops_eq calls = {sizeof calls, .read = events_read,
                                     .readerr = events_read_error};
    struct events *const events = calloc(1, sizeof *events);
    (void)fabric, (void)attr;
    RULE(events, "there is memory");
    events->fid = (struct fid_eq){{FI_CLASS_EQ, context, &basics}, &calls};
    *opened = &events->fid;
    return 0;
}
