#!/usr/bin/env bash
# A Slurm batch script:  sbatch slurm-job.sh ./hello
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:10:00
set -euo pipefail

# Needed unless srun uses PMIx or PMI, as with --mpi=pmix. It reaches the ranks in their environment.
WEFT_KEY=$(head -c 24 /dev/urandom | base64)
export WEFT_KEY

# What each node would use. A bad setting ends the job here.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --label weft info
srun --kill-on-bad-exit "$@"
