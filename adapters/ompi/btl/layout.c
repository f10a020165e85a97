/* Checks that the running Open MPI lays out its structs as the headers did. Open MPI checks nothing
 * of the kind, and its layouts depend on its version and on how it was configured. */
#include "btl.h"

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/win/win.h>
#include <opal/mca/base/mca_base_var.h>

#define TEXT(number) #number
#define SERIES(major, minor) "Open MPI v" TEXT(major) "." TEXT(minor) "."
#define CLASS(type)                                                                                \
    {                                                                                              \
        OBJ_CLASS(type), sizeof(type)                                                              \
    }

static bool is_same_series(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    PMPI_Get_library_version(version, &(int){0});
    return strstr(version, SERIES(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION)) == version;
}

static bool has_parameter(const char *name)
{
    return mca_base_var_find(NULL, "btl", "weft", name) >= 0;
}

/* The module's optional fields each come with a parameter. */
static const char *module_difference(void)
{
#if OMPI_MAJOR_VERSION >= 5
    const bool gpu_direct = has_parameter("accelerator_eager_limit");
#else
    const bool gpu_direct = has_parameter("cuda_eager_limit");
    if (has_parameter("cuda_max_send_size") != OPAL_CUDA_SUPPORT)
        return "OPAL_CUDA_SUPPORT";
#endif
    return gpu_direct != OPAL_CUDA_GDR_SUPPORT ? "OPAL_CUDA_GDR_SUPPORT" : NULL;
}

const char *layout_difference(void)
{
    const struct {
        const opal_class_t *class;
        size_t size;
    } classes[] = {
        CLASS(mca_btl_base_descriptor_t),
        CLASS(opal_convertor_t),
        CLASS(opal_free_list_t),
        CLASS(ompi_communicator_t),
        CLASS(ompi_datatype_t),
        CLASS(ompi_group_t),
        CLASS(ompi_win_t),
    };
    if (!is_same_series())
        return "the version";
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
        if (classes[i].class->cls_sizeof != classes[i].size)
            return classes[i].class->cls_name;
    return module_difference();
}
