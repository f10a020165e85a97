/* Parts of weft that a host's hardware or MPI needs, and that are not installed there. */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../parts.h"
#include "examination.h"
#include "findings.h"
#include "survey.h"

static const char *find_mpirun(void)
{
    for (const char *at = secure_getenv("PATH"); at && *at; at += *at == ':') {
        const int length = (int)strcspn(at, ":");
        const char *const file = phrase("%.*s/mpirun", length, at);
        if (access(file, X_OK) == 0)
            return file;
        at += length;
    }
    return NULL;
}

/* By its files, since running mpirun could take longer than rank 0 waits for a survey. */
static const char *mpi_of(const char *mpirun)
{
    char program[PATH_MAX];
    if (!realpath(mpirun, program))
        return NULL;
    const char *const name = strrchr(program, '/') + 1;
    if (same(name, "orterun"))
        return "Open MPI 4";
    if (same(name, "mpiexec.hydra"))
        return "MPICH";
    const char *const folder = dirname(program);
    if (access(phrase("%s/ompi_info", folder), X_OK) == 0)
        return "Open MPI 5";
    return access(phrase("%s/mpiexec.hydra", folder), X_OK) == 0 ? "Intel MPI" : NULL;
}

void survey_mpi(json_t *survey)
{
    const char *const mpirun = find_mpirun(), *const mpi = mpirun ? mpi_of(mpirun) : NULL;
    if (mpi)
        json_object_set_new(survey, "mpi", json_string(mpi));
}

bool lacks_part(const json_t *survey, const char *name)
{
    return json_is_false(json_object_get(json_object_get(survey, "built"), name));
}

static void require(const struct examination *exam, const struct host *host, enum part_id id,
                    const char *present, const char *consequence)
{
    if (lacks_part(host->survey, parts[id].name))
        finding_concerns(finding_add(exam->findings, KIND_MISSING_PART,
                                     phrase("There is %s, but weft's part %s is not installed. %s",
                                            present, parts[id].name, consequence),
                                     parts[id].cure),
                         host->name);
}

void check_parts(const struct examination *exam, const struct host *host)
{
    static const char no_mpi[] = "MPI programs cannot run on weft.";
    const char *const mpi = text_at(host->survey, "mpi");
    const char *const on_path = phrase("%s on the PATH", mpi);
    if (has_hardware(host->survey, "verbs"))
        require(exam, host, PART_VERBS, "an RDMA device", "Data will go by TCP.");
    if (has_hardware(host->survey, "ofi"))
        require(exam, host, PART_OFI, "an EFA card", "Data will go by TCP.");
    if (starts_with(mpi, "Open MPI"))
        require(exam, host, PART_PMIX, on_path, "Its mpirun cannot start weft programs.");

    const bool has_own_components =
        same(mpi, "Open MPI 5") && !lacks_part(host->survey, parts[PART_OMPI5].name);
    if (same(mpi, "Open MPI 4"))
        require(exam, host, PART_OMPI4, on_path, no_mpi);
    else if (*mpi && !has_own_components)
        require(exam, host, PART_LIBFABRIC, on_path, no_mpi);
}
