"""One rank of a job that runs mpi4py's tests, from the first that has no outcome yet.

usage: mpi4py_rank.py MPI4PY TESTS OUTCOMES MODULE...

OUTCOMES gets the line "NAME started" before each step, and "NAME passed" or "NAME skipped" after
it. A step that fails, crashes or hangs ends the job, since the ranks may then be out of step.
Besides the tests, importing a module and MPI_Finalize are steps.
"""
import faulthandler
import os
import sys
import unittest
from pathlib import Path

STEP_SECONDS = 300  # on a busy machine the accumulates take minutes


def tests_in(suite):
    for item in suite:
        yield from tests_in(item) if isinstance(item, unittest.TestSuite) else [item]


class Job:
    def __init__(self, mpi, path):
        self.mpi, self.path = mpi, path
        self.outcomes = dict(line.rsplit(" ", 1) for line in path.read_text().splitlines())
        self.rank = mpi.COMM_WORLD.rank
        self.peers = mpi.COMM_WORLD.Dup()  # no rank writes before all have read
        self.peers.Barrier()

    def record(self, name, outcome):
        if self.rank == 0 and self.outcomes.get(name) != "passed":
            with self.path.open("a") as file:
                print(name, outcome, file=file)

    def start(self, name):
        faulthandler.dump_traceback_later(STEP_SECONDS, exit=True)
        self.record(name, "started")
        self.peers.Barrier()  # so a crash cannot come before the record

    def finish(self, name, errors, skipped=False):
        if errors:
            print(f"{name} failed at rank {self.rank}:", *errors, sep="\n", flush=True)
            self.mpi.COMM_WORLD.Abort(1)
            os._exit(1)  # MPICH's MPI_Abort returns while its launcher ends the job
        self.record(name, "skipped" if self.peers.allreduce(skipped, self.mpi.LOR) else "passed")

    def run_test(self, test):
        self.start(test.id())
        result = unittest.TestResult()
        unittest.TestSuite([test]).run(result)
        errors = [text for _, text in result.errors + result.failures]
        self.finish(test.id(), errors, any(skipped is test for skipped, _ in result.skipped))

    def run_module(self, name):
        if self.outcomes.get(name, "passed") != "passed":
            return
        self.start(name)
        loader = unittest.TestLoader()
        suite = loader.loadTestsFromName(name)
        self.finish(name, loader.errors)
        for test in tests_in(suite):
            if test.id() not in self.outcomes:
                self.run_test(test)

    def finalize(self):
        self.start("MPI_Finalize")
        self.peers.Free()
        self.mpi.Finalize()
        self.record("MPI_Finalize", "passed")


def main(package, tests, outcomes, *modules):
    faulthandler.enable()
    faulthandler.dump_traceback_later(STEP_SECONDS, exit=True)
    sys.path[:0] = [package, tests]
    from mpi4py import MPI  # type: ignore
    job = Job(MPI, Path(outcomes))
    for name in modules:
        job.run_module(name)
    job.finalize()


if __name__ == "__main__":
    main(*sys.argv[1:])
