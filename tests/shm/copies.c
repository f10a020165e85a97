/* Direct copies: that they are used, that weft does without them, and that they can be stopped. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cases.h"
#include "copy_watch.h"

#define LENGTH (8 * MIB)

static void check_path(const char *words)
{
    const weft_peer_report report = report_of(ep, other);
    CHECK_TEXT(report.path, words);
}

/* A message, a put and a get. Returns how many of their bytes this rank copied directly. */
static size_t move_each_kind(void)
{
    const size_t before = copy_watch.read + copy_watch.written;
    struct region region = region_share(LENGTH, WEFT_ACCESS_ALL);
    if (me == 0) {
        send_checked(1, 0, 1, LENGTH);
        finish_put(start_put(1, region.key, 0, LENGTH, NULL));
        finish_get(start_get(1, region.key, 0, LENGTH), LENGTH);
    } else {
        recv_checked(0, 0, 1, LENGTH);
    }
    region_end(&region);
    return copy_watch.read + copy_watch.written - before;
}

static void both_sides_copy_a_share(void)
{
    const size_t copied = move_each_kind();
    tell_number(other, copied);
    CHECK_EQ(copied + hear_number(other), 3 * LENGTH);
    CHECK_LE(LENGTH / 4, copied);
    check_path("single copy");
}

static void one_side_can_turn_copies_off(void)
{
    CHECK_EQ(move_each_kind(), 0);
    check_path("two copies");
}

static void a_seccomp_filter_leaves_two_copies(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                  &(struct sock_fprog){COUNT(steps), steps}) == 0);
    meet();
    CHECK_EQ(move_each_kind(), 0);
    check_path("two copies");
}

static void forbid_midway(bool here)
{
    if (here)
        copy_watch.allowed = 1;
    const size_t copied = move_each_kind();
    CHECK(!here || (copied > 0 && copied <= MIB && copy_watch.refusals > 0));
    check_path(here ? "two copies" : "single copy");
    CHECK_EQ(report_of(ep, other).epoch, 1);
}

static void copies_forbidden_mid_message_at_the_sender(void)
{
    forbid_midway(me == 0);
}

static void copies_forbidden_mid_message_at_the_receiver(void)
{
    forbid_midway(me == 1);
}

static void copies_forbidden_mid_message_at_both(void)
{
    forbid_midway(true);
}

static atomic_bool hides_proc;

/* In front of the C library's, as if /proc were mounted with hidepid. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int access(const char *path, int mode)
{
    if (!hides_proc || strncmp(path, "/proc/", strlen("/proc/")) != 0)
        return faccessat(AT_FDCWD, path, mode, 0);
    errno = ENOENT;
    return -1;
}

static void a_peer_that_proc_hides_is_read_from_but_may_not_write(void)
{
    hides_proc = me == 1;
    meet();
    move_each_kind();
    if (me == 0)
        CHECK_EQ(copy_watch.written, 0);
    else
        CHECK_LE(LENGTH, copy_watch.read);
}

static void misdirect(void)
{
    copy_watch.target->iov_base = (void *)(uintptr_t)hear_number(1);
}

static void a_write_whose_address_is_corrupted_is_repeated(void)
{
    if (me == 0) {
        copy_watch.before = misdirect;
        send_checked(1, 0, 1, LENGTH);
        return;
    }
    uint8_t *const decoy = blank_new(MIB), *const blank = blank_new(MIB);
    tell_number(0, (uintptr_t)decoy);
    recv_checked(0, 0, 1, LENGTH);
    CHECK(memcmp(decoy, blank, MIB) != 0);
    free(decoy);
    free(blank);
}

/* Rank 1's pid seems to pass to its child, which has the same buffers at the same addresses. */
static void copy_by_a_reused_pid(bool put)
{
    int gate[2], status;
    struct region region = region_share(LENGTH, WEFT_ACCESS_ALL);
    exchange_with(other);
    check_path("single copy");
    if (me == 0) {
        copy_watch.pid = (pid_t)hear_number(1);
        if (put)
            finish_put(start_put(1, region.key, 0, LENGTH, NULL));
        else
            finish_get(start_get(1, region.key, 0, LENGTH), LENGTH);
        CHECK(copy_watch.copies > 0 && copy_watch.read + copy_watch.written == 0);
        check_path("two copies");
        region_end(&region);
        return;
    }
    uint8_t *const blank = blank_new(LENGTH), *const pattern = pattern_new(LENGTH, LENGTH);
    CHECK_EQ(pipe(gate), 0);
    const pid_t child = fork();
    if (child == 0) {
        close(gate[1]);
        _exit(read(gate[0], &status, 1) != 0 || memcmp(region.base, blank, LENGTH) != 0);
    }
    if (!put)
        memcpy(region.base, pattern, LENGTH);
    tell_number(0, (uint64_t)child);
    meet_polling();
    pattern_check(region.base, LENGTH, LENGTH);
    close(gate[1]);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_OK(weft_deregister(ep, region.key));
    close(gate[0]);
    free(region.base);
    free(pattern);
    free(blank);
}

static void a_reused_pid_is_not_written_to(void)
{
    copy_by_a_reused_pid(true);
}

static void a_reused_pid_is_not_read_from(void)
{
    copy_by_a_reused_pid(false);
}

/* ---- Fences: rank 0 has checked its key, and is about to enter the kernel ---- */

static void announce(void)
{
    tell_number(1, (uint64_t)getpid());
}

static void dawdle(void)
{
    announce();
    sleep_ms(100);
}

static void stop(void)
{
    announce();
    CHECK(raise(SIGSTOP) == 0);
}

static void perish(void)
{
    announce();
    sleep_ms(20);
    die();
}

static void await_reuse(void)
{
    announce();
    hear(1);
}

static void deregister_under(void (*delay)(void), bool put)
{
    struct region region = region_share(LENGTH, WEFT_ACCESS_ALL);
    if (me == 0) {
        copy_watch.before = delay;
        struct op *const op =
            put ? start_put(1, region.key, 0, LENGTH, NULL) : start_get(1, region.key, 0, LENGTH);
        CHECK_EQ(await(op)->status, WEFT_ERR_KEY);
        CHECK(!copy_watch.before);
        tell(1, "ended");
        return;
    }
    const pid_t copier = (pid_t)strtol(hear_polling(0), NULL, 10);
    CHECK_OK(weft_deregister(ep, region.key));
    memset(region.base, BLANK, LENGTH);
    if (delay == stop)
        CHECK(kill(copier, SIGCONT) == 0);
    if (delay == await_reuse)
        tell(0, "reused");
    CHECK_TEXT(hear_polling(0), delay == perish ? "dead" : "ended");
    blank_check(region.base, LENGTH);
    free(region.base);
}

static void deregistering_fences_a_slow_writer(void)
{
    deregister_under(dawdle, true);
}

static void deregistering_fences_a_stopped_writer_without_waiting(void)
{
    deregister_under(stop, true);
}

static void deregistering_does_not_wait_for_a_dead_writer(void)
{
    deregister_under(perish, true);
}

static void a_read_that_overlaps_deregistering_fails(void)
{
    deregister_under(await_reuse, false);
}

/* ---- Rank 0 hangs in its write, and nothing shows whether it has entered the kernel ---- */

static atomic_bool deregistered;

static void *deregister(void *key)
{
    CHECK_OK(weft_deregister(ep, *(weft_key *)key));
    deregistered = true;
    return NULL;
}

/* Rank 1 does this with rank 2, over and over. */
static void go_on_with_the_bystander(void)
{
    for (const int64_t end = now_ms() + 50; now_ms() < end;) {
        tell(2, "exchange");
        exchange_with(2);
    }
    tell(2, "stop");
}

static bool stood_by(void)
{
    while (me == 2 && strcmp(hear(1), "exchange") == 0)
        exchange_with(1);
    return me == 2;
}

static void deregistering_under_a_hung_writer_holds_up_no_other_peer(void)
{
    pthread_t thread;
    if (stood_by())
        return;
    struct region region = region_share(LENGTH, WEFT_ACCESS_ALL);
    if (me == 0) {
        copy_watch.before = await_reuse;
        CHECK_EQ(await(start_put(1, region.key, 0, LENGTH, NULL))->status, WEFT_ERR_KEY);
        return;
    }
    hear_polling(0);
    CHECK(pthread_create(&thread, NULL, deregister, &region.key) == 0);
    go_on_with_the_bystander();
    CHECK(!deregistered);
    tell(0, "go on");
    CHECK(pthread_join(thread, NULL) == 0);
    free(region.base);
}

static void a_session_that_ends_under_a_hung_writer_holds_up_no_other_peer(void)
{
    if (stood_by())
        return;
    if (me == 0) {
        copy_watch.before = await_reuse;
        CHECK(is_peer_error(await(start_send(1, 0, 1, LENGTH, NULL))->status));
        tell(1, "ended");
        return;
    }
    struct op *const receive = start_recv(0, 0, 1, LENGTH, NULL);
    hear_polling(0);
    CHECK_OK(weft_peer_remove(ep, 0));
    go_on_with_the_bystander();
    poll_events(0);
    CHECK(!receive->done);
    tell(0, "go on");
    finish(receive, WEFT_EVENT_RECV, WEFT_ERR_TIMEOUT);
    memset(receive->buffer, BLANK, LENGTH);
    hear_polling(0);
    blank_check(receive->buffer, LENGTH);
}

static void write_to(const char *group, const char *name, long number)
{
    char path[1024];
    (void)snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *const file = fopen(path, "we");
    CHECK(file && fprintf(file, "%ld", number) > 0 && fclose(file) == 0);
}

/* The writer gets a cgroup of its own, and thaws when it is moved back. */
static void deregistering_fences_a_frozen_writer_without_waiting(void)
{
    char group[512];
    struct region region = region_share(LENGTH, WEFT_ACCESS_ALL);
    if (me == 0) {
        copy_watch.before = await_reuse;
        CHECK_EQ(await(start_put(1, region.key, 0, LENGTH, NULL))->status, WEFT_ERR_KEY);
        tell(1, "ended");
        return;
    }
    const long writer = strtol(hear_polling(0), NULL, 10);
    (void)snprintf(group, sizeof group, "%s/weft-test-%ld", own_cgroup(), writer);
    CHECK(mkdir(group, 0700) == 0);
    write_to(group, "cgroup.procs", writer);
    write_to(group, "cgroup.freeze", 1);
    CHECK_OK(weft_deregister(ep, region.key));
    memset(region.base, BLANK, LENGTH);
    write_to(own_cgroup(), "cgroup.procs", writer);
    CHECK(rmdir(group) == 0);
    tell(0, "reused");
    CHECK_TEXT(hear_polling(0), "ended");
    blank_check(region.base, LENGTH);
    free(region.base);
}

#define STEPPED "log=off keeper=off"

const struct test_case copy_cases[] = {
    CASE(both_sides_copy_a_share, 2),
    CASE(one_side_can_turn_copies_off, 2, 0, NULL, {"shm_single_copy=off"}),
    CASE(a_seccomp_filter_leaves_two_copies, 2),
    CASE(copies_forbidden_mid_message_at_the_sender, 2),
    CASE(copies_forbidden_mid_message_at_the_receiver, 2),
    CASE(copies_forbidden_mid_message_at_both, 2),
    CASE(a_peer_that_proc_hides_is_read_from_but_may_not_write, 2),
    CASE(a_write_whose_address_is_corrupted_is_repeated, 2, 0, STEPPED),
    CASE(a_reused_pid_is_not_written_to, 2),
    CASE(a_reused_pid_is_not_read_from, 2),
    CASE(deregistering_fences_a_slow_writer, 2, 0, STEPPED),
    CASE(deregistering_fences_a_stopped_writer_without_waiting, 2, 0, STEPPED),
    CASE(deregistering_does_not_wait_for_a_dead_writer, 2, 0, STEPPED),
    CASE(deregistering_fences_a_frozen_writer_without_waiting, 2, CASE_CGROUP, STEPPED),
    CASE(deregistering_under_a_hung_writer_holds_up_no_other_peer, 3, 0, "log=off", {"keeper=off"}),
    CASE(a_session_that_ends_under_a_hung_writer_holds_up_no_other_peer, 3, 0, STEPPED,
         {[1] = "close_timeout=1ms"}),
    CASE(a_read_that_overlaps_deregistering_fails, 2, 0, STEPPED),
    {0},
};
