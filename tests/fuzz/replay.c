/* Runs a fuzzer's target on every file of a folder, whole and cut short, and speaks TAP. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "fuzz.h"

static void replay(const char *name)
{
    static uint8_t bytes[1 << 16];
    FILE *file = fopen(name, "rbe");
    REQUIRE(file);
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    for (size_t length = size; length > 0; length = length * 3 / 4) {
        uint8_t *exact = malloc(length);
        REQUIRE(exact);
        LLVMFuzzerTestOneInput(memcpy(exact, bytes, length), length);
        free(exact);
    }
}

int main(int argc, char **argv)
{
    glob_t files;
    REQUIRE(argc == 2 && glob(argv[1], 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        replay(files.gl_pathv[i]);
    printf("1..1\nok 1 %zu inputs break no invariant\n", files.gl_pathc);
    globfree(&files);
    return 0;
}
