#!/usr/bin/env bash
# python.sh DIRECTORY: prints the table that compares weft with Gloo and pyzmq, between two hosts
# of a lab. `tests/torch/install DIRECTORY` makes the Python that it needs.
set -euo pipefail
python=$(realpath "$1")/bin/python
cd "$(dirname "$0")/.."
unset "${!WEFT_@}"
OMP_NUM_THREADS=1 tests/lab/netlab 2 tests/torch/job "h1 h2" "$python" -Bm compare.python_speed
