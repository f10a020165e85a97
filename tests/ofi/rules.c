/* Breaks the rules of the mock of EFA, each in a process of its own, to show that it notices. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mock/mock.h"

static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_ep *ep;
static struct fid_mr *region;
static uint8_t buffer[2 * RMA_MAX];
static struct fi_context2 contexts[3];

static void must(ssize_t result)
{
    if (result != 0)
        _exit(1);
}

static void open_endpoint(const char *fabric_name)
{
    struct fi_info *const hints = fi_allocinfo(), *info = NULL;
    struct fid_fabric *fabric;
    struct fid_cq *cq;
    struct name name;
    fi_addr_t self;
    hints->caps = FI_MSG | FI_RMA;
    hints->mode = FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->name = strdup(fabric_name);
    must(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    must(fi_fabric(info->fabric_attr, &fabric, NULL));
    must(fi_domain(fabric, info, &domain, NULL));
    must(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
    must(
        fi_cq_open(domain, &(struct fi_cq_attr){.size = 1, .format = FI_CQ_FORMAT_MSG}, &cq, NULL));
    must(fi_endpoint(domain, info, &ep, NULL));
    must(fi_ep_bind(ep, &av->fid, 0));
    must(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    must(fi_enable(ep));
    must(fi_getname(&ep->fid, &name, &(size_t){sizeof name}));
    must(fi_av_insert(av, &name, 1, &self, 0, NULL) - 1);
    must(fi_mr_reg(domain, buffer, sizeof buffer, FI_SEND | FI_RECV | FI_WRITE, 0, 0, 0, &region,
                   NULL));
}

static void send_to(fi_addr_t peer, size_t length, void *descriptor)
{
    while (fi_send(ep, buffer, length, descriptor, peer, &contexts[0]) == -FI_EAGAIN)
        usleep(1000);
}

static void receive(fi_addr_t source, void *context)
{
    must(fi_recv(ep, buffer, MTU, fi_mr_desc(region), source, context));
}

static void write_with(size_t length, uint64_t flags)
{
    void *descriptor = fi_mr_desc(region);
    const struct fi_msg_rma message = {&(struct iovec){buffer, length},    &descriptor, 1,       0,
                                       &(struct fi_rma_iov){0, length, 0}, 1,           contexts};
    fi_writemsg(ep, &message, flags);
}

enum offence {
    UNREGISTERED,
    TOO_LONG,
    UNKNOWN_PEER,
    DIRECTED,
    NO_CONTEXT,
    SHARED_CONTEXT,
    BUSY_REGION,
    OVERRUN,
    NO_DELIVERY,
    FENCED,
    LONG_COPY,
    EMULATED,
    OFFENCES,
};

static const char *const rules[OFFENCES] = {
    "local memory is registered",
    "a message fits the MTU",
    "the peer is in the table",
    "a receive names no source",
    "each operation has a context",
    "a context serves one operation at a time",
    "a posted receive keeps its region open",
    "the completion queue has room",
    "a write asks for delivery",
    "there are no fences",
    "a copy is one fragment",
    "the card copies",
};

static void commit(enum offence offence)
{
    open_endpoint(offence == EMULATED ? "efa" : "efa-direct");
    receive(offence == DIRECTED ? 0 : FI_ADDR_UNSPEC, offence == NO_CONTEXT ? NULL : &contexts[1]);
    receive(FI_ADDR_UNSPEC, &contexts[offence == SHARED_CONTEXT ? 1 : 2]);
    if (offence == BUSY_REGION)
        fi_close(&region->fid);
    else if (offence >= NO_DELIVERY)
        write_with(offence == LONG_COPY ? RMA_MAX + 1 : 1,
                   (offence == NO_DELIVERY ? 0 : FI_DELIVERY_COMPLETE) |
                       (offence == FENCED ? FI_FENCE : 0));
    else
        send_to(offence == UNKNOWN_PEER, offence == TOO_LONG ? MTU + 1 : 1,
                offence == UNREGISTERED ? NULL : fi_mr_desc(region));
    sleep(10);
}

static bool is_noticed(enum offence offence)
{
    char text[256] = "";
    int ends[2], status = 0;
    must(pipe(ends));
    const pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        commit(offence);
        _exit(0);
    }
    close(ends[1]);
    const bool said = read(ends[0], text, sizeof text - 1) > 0 && strstr(text, rules[offence]);
    close(ends[0]);
    return waitpid(child, &status, 0) == child && WEXITSTATUS(status) == BROKEN_RULE && said;
}

int main(void)
{
    int failures = 0;
    setenv("EFA_MOCK", "read write", 1);
    printf("1..%d\n", OFFENCES);
    for (enum offence offence = 0; offence < OFFENCES; offence++) {
        const bool noticed = is_noticed(offence);
        printf("%s %d - %s\n", noticed ? "ok" : "not ok", offence + 1, rules[offence]);
        failures += !noticed;
    }
    return failures != 0;
}
