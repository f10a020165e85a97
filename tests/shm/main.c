/* What is peculiar to shared memory. The cases of direct copies run only if a sibling process may
 * be copied from, which Yama or a container can forbid. */
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "harness.h"

extern const struct test_case segment_cases[], direct_cases[], stop_cases[], shortcut_cases[],
    copy_cases[];

static bool siblings_may_copy(void)
{
    int status = 1;
    const struct iovec word = {&status, sizeof status};
    const pid_t elder = fork();
    if (elder == 0)
        _exit((int)sleep(60));
    CHECK(elder > 0);
    const pid_t younger = fork();
    if (younger == 0)
        _exit(syscall(SYS_process_vm_readv, elder, &word, 1UL, &word, 1UL, 0UL) < 0);
    CHECK(younger > 0 && waitpid(younger, &status, 0) == younger);
    CHECK(kill(elder, SIGKILL) == 0 && waitpid(elder, NULL, 0) == elder);
    return status == 0;
}

int main(int argc, char **argv)
{
    const struct test_case *const groups[] = {segment_cases,
                                              direct_cases,
                                              stop_cases,
                                              shortcut_cases,
                                              siblings_may_copy() ? copy_cases : NULL,
                                              NULL};
    if (!groups[4] && argc == 2)
        puts("# SKIP the cases of direct copies, which this system forbids");
    return harness_main(argc, argv, groups);
}
