/* Keeps single copies working under Yama's ptrace_scope=1, which lets only a process's ancestors
 * copy from it. A process may name one more tracer, whose descendants are then let in too. The
 * launcher's descendants are the job. */
#include <fnmatch.h>
#include <sys/prctl.h>

#include "base/base.h"

static bool first_line_is(const char *file, const char *pattern)
{
    char line[32] = "";
    FILE *const stream = fopen(file, "re");
    if (!stream)
        return false;
    const bool read = fgets(line, sizeof line, stream);
    fclose(stream);
    line[strcspn(line, "\n")] = '\0';
    return read && fnmatch(pattern, line, 0) == 0;
}

/* The variables alone prove nothing. If they were set by hand, or the launcher has died, they lead
 * to a login shell or to init, whose descendants are not only the job. */
static bool is_launcher(pid_t pid)
{
    static const char *const programs[] = {"weft",    "mpirun*",         "mpiexec*",
                                           "orterun", "orted",           "prterun",
                                           "prted",   "hydra_pmi_proxy", "slurmstepd"};
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        if (first_line_is(phrase_of("/proc/%d/comm", pid).text, programs[i]))
            return true;
    return false;
}

void yama_admit_job(const struct base *base)
{
    if (!base->settings.shm_single_copy ||
        !first_line_is("/proc/sys/kernel/yama/ptrace_scope", "1"))
        return;
    const pid_t launcher = launcher_process();
    if (launcher > 0 && is_launcher(launcher) &&
        prctl(PR_SET_PTRACER, (unsigned long)launcher, 0UL, 0UL, 0UL) == 0)
        LOG(base, DEBUG, "Yama lets launcher %d and its descendants copy from us", launcher);
    else
        LOG(base, INFO, "Yama forbids single copies, as there is no known launcher to admit");
}
