"""The programs of docs/python.md. The first line of each tells how to start it."""
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .harness import PATIENCE, run_tests

PAGE = Path(__file__).parents[2] / "docs/python.md"
PROGRAMS = {name: (command.split(), text) for text, command, name in
            re.findall(r"```python\n(# ([^\n]*) (\w+\.py)\n.*?)```", PAGE.read_text(), re.DOTALL)}


def expect_output(name, *lines):
    command, text = PROGRAMS[name]
    own = {"weft": os.environ["COMMAND"], "python": sys.executable}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        output = subprocess.check_output([own.get(word, word) for word in command] + [name],
                                         cwd=folder, text=True, timeout=2 * PATIENCE)
    # Ranks that share a pipe may mix their lines' ends.
    assert all(output.count(line) == lines.count(line) for line in lines), output


def test_hello():
    expect_output("hello.py", "hello from rank 0", "hello from rank 1")


def test_arrays():
    expect_output("arrays.py", *(f"rank {rank} counted 5" for rank in range(3)))


def test_server():
    expect_output("server.py", "SHOUT", "SHOUT")


def test_the_only_other_program_is_that_which_needs_pytorch():
    assert list(PROGRAMS) == ["hello.py", "arrays.py", "server.py", "train.py"]
    assert PAGE.read_text().count("```python") == len(PROGRAMS)


if __name__ == "__main__":
    run_tests(globals())
