/* Ending a job that cannot go on. */
#include "adapter.h"

#if OMPI_MAJOR_VERSION >= 5
#include <ompi/runtime/ompi_rte.h>
#else
#include <ompi/mca/rte/rte.h>
#include <orte/util/show_help.h>
#endif

#define RULE "--------------------------------------------------------------------------\n"

void abort_job(const char *explanation)
{
    char text[8192];
    snprintf(text, sizeof text, RULE "weft ends the job at rank %u on %s:\n%.7000s\n" RULE,
             OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename, explanation);
#if OMPI_MAJOR_VERSION >= 5
    fputs(text, stderr);
#else
    /* The names are only the key by which mpirun drops repeats; no file is read. */
    orte_show_help_norender("btl_weft", "failure", false, text);
#endif
    ompi_rte_abort(EXIT_FAILURE, NULL);
}
