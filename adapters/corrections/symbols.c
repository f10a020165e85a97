/* Finding and recognizing the objects of the Open MPI in this process. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "corrections.h"

struct search {
    size_t skip;
    char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *object, size_t size, void *argument)
{
    struct search *const search = argument;
    (void)size;
    return search->skip-- == 0 &&
           snprintf(search->path, sizeof search->path, "%s", object->dlpi_name) >= 0;
}

/* Looks in every loaded object, since Python loads MPI with RTLD_LOCAL. The global scope comes
 * first, since the program may hold the only live copy of a library's variable. */
void *find_symbol(const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);
    for (size_t index = 1; !symbol; index++) {
        struct search search = {.skip = index};
        if (!dl_iterate_phdr(copy_path, &search))
            break;
        void *const object = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        if (object) {
            symbol = dlsym(object, name);
            dlclose(object);
        }
    }
    return symbol;
}

size_t symbol_size(const void *symbol)
{
    Dl_info object;
    const ElfW(Sym) *entry = NULL;
    return symbol && dladdr1(symbol, &object, (void **)&entry, RTLD_DL_SYMENT) && entry
               ? entry->st_size
               : 0;
}

bool find_symbols(const struct import *imports)
{
    for (; imports->name; imports++) {
        void *const symbol = find_symbol(imports->name);
        if (!symbol)
            return false;
        memcpy(imports->pointer, &symbol, sizeof symbol);
    }
    return true;
}

/* An object begins with its class, or in a debug build with a magic number and then its class. */
bool is_instance(const void *object, const struct class *class)
{
    const struct class *const *const words = object;
    return object && class && (words[0] == class || words[1] == class);
}

bool is_known_series(void)
{
    char version[256] = ""; /* MPI_MAX_LIBRARY_VERSION_STRING */
    int (*const get_version)(char *, int *) = find_symbol("PMPI_Get_library_version");
    return get_version && get_version(version, &(int){0}) == 0 &&
           (strstr(version, "Open MPI v4.1.") == version ||
            strstr(version, "Open MPI v5.0.") == version);
}

void *find_pml_slot(const char *ob1_function)
{
    void **const selected = find_symbol("mca_pml"), *const *const ob1 = find_symbol("mca_pml_ob1");
    const void *const function = find_symbol(ob1_function);
    const size_t count = function && ob1 ? symbol_size(selected) / sizeof *selected : 0;
    for (size_t index = 0; index < count; index++)
        if (ob1[index] == function)
            return &selected[index];
    return NULL;
}
