/* With a name, it runs only that test. */
#include "hosts.h"

int main(int argc, char **argv)
{
    static const struct test *const groups[] = {connecting_tests, failure_tests, brief_link_tests};
    size_t count = 0;
    CHECK(sodium_init() >= 0 && clearenv() == 0);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        for (const struct test *test = groups[i]; test->name; test++) {
            const bool wanted = argc < 2 || strcmp(argv[1], test->name) == 0;
            if (wanted)
                test->run();
            printf("ok %zu - %s%s\n", ++count, test->name, wanted ? "" : " # SKIP");
            while (opened > 0)
                weft_close(sides[--opened].endpoint);
        }
    }
    printf("1..%zu\n", count);
    return 0;
}
