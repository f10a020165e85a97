#!/usr/bin/env bash
# The wheel works in a Python that did not build it, once the sources are gone. This needs micromamba.
source "$(dirname "$0")/package.bash"
python=$work/python/bin/python

prepare micromamba create -qy -p "$work/python" -c conda-forge python=3.12 pip meson-python
prepare copy_tree "$work/source"
prepare env PATH="$work/python/bin:$PATH" "$python" -m pip wheel --no-build-isolation --no-index \
    --wheel-dir "$work" "$work/source"
prepare "$python" -m venv "$prefix"
prepare "$prefix/bin/pip" install --no-index "$work"/weft-*.whl
rm -r "$work/source"

test_the_wheel_holds_the_modules_and_no_adapter() { expect_parts verbs ofi cuda pmix; }

test_a_job_runs_over_each_built_in_provider() {
    runs_over shm
    runs_over tcp
}

test_a_python_job_runs() {
    cat >hello.py <<'END'
import os, weft
with weft.Endpoint() as endpoint:
    job = endpoint.join()
    endpoint.send((job.rank + 1) % job.size, f"hello from rank {job.rank}".encode())
    heard = endpoint.recv(100).data.decode()
    os.write(1, f'rank {job.rank} of {job.size} heard "{heard}"\n'.encode())
END
    greets weft run -n 2 python hello.py
}

(run_tests)
