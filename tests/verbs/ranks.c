/* What only a provider with RDMA can do, and forking, through the public interface. */
#include "cases.h"

#include <signal.h>
#include <sys/wait.h>

static bool is_stopped(pid_t pid)
{
    char path[64], text[512] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *const file = fopen(path, "re");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return strstr(text, ") T ");
}

static void a_put_and_a_get_complete_while_the_target_is_stopped(void)
{
    static const size_t sizes[] = {8, 20000, 2 * MIB};
    struct region region = region_share(2 * MIB, WEFT_ACCESS_ALL);
    if (me == 1) {
        tell_number(0, (uint64_t)getpid());
    } else {
        const pid_t target = (pid_t)hear_number(1);
        /* The first use fetches the key, which takes the target's help. */
        finish_put(start_put(1, region.key, 0, MIB, NULL));
        finish_get(start_get(1, region.key, 0, MIB), MIB);
        CHECK_EQ(kill(target, SIGSTOP), 0);
        UNTIL(is_stopped(target), nap_ms(1));
        for (size_t i = 0; i < COUNT(sizes); i++) {
            finish_put(start_put(1, region.key, 0, sizes[i], NULL));
            finish_get(start_get(1, region.key, 0, sizes[i]), sizes[i]);
        }
        CHECK(is_stopped(target));
        CHECK_EQ(kill(target, SIGCONT), 0);
    }
    meet_polling();
    if (me == 1)
        pattern_check(region.base, 2 * MIB, 2 * MIB);
    region_end(&region);
}

/* Writing to a page that a child shares moves it, unless the card's hold on it is respected. */
static void registered_memory_survives_a_fork(void)
{
    struct region region = region_share(MIB, WEFT_ACCESS_PUT);
    if (me == 0)
        finish_put(start_put(1, region.key, 0, MIB / 2, NULL));
    meet_polling();
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        nap_ms(patience_ms());
        _exit(0);
    }
    if (me == 1)
        memset(region.base, BLANK, MIB);
    meet_polling();
    if (me == 0)
        finish_put(start_put(1, region.key, 0, MIB, NULL));
    meet_polling();
    if (me == 1)
        pattern_check(region.base, MIB, MIB);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(waitpid(child, NULL, 0), child);
    greet(other);
    region_end(&region);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(a_put_and_a_get_complete_while_the_target_is_stopped, 2),
        CASE(registered_memory_survives_a_fork, 2),
        {0},
    };
    return harness_main(argc, argv, (const struct test_case *const[]){cases, NULL});
}
