#!/usr/bin/env bash
# A Slurm batch script:  sbatch slurm-job.sh ./hello
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:10:00
set -euo pipefail

# Needed unless srun uses PMIx or PMI, as with --mpi=pmix. It reaches the ranks in their environment.
WEFT_KEY=$(weft keygen)
export WEFT_KEY

# One rank on each node tries every path. If two nodes cannot talk, the job ends here.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 weft doctor
srun --kill-on-bad-exit "$@"
