"""Runs a page's examples as a reader would: cells as in a notebook, and commands in a shell."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.helpers import lerobot
from tests.helpers.support import PATIENCE
from tests.manual import pages

END_OF_CELL = "-- the end of the cell --\n"
# It is passed with -c, so that, as in a notebook, no file holds the cells' functions.
KERNEL = f"""
def _serve():
    import json, sys, traceback, warnings
    from shmreplay.errors import ShmReplayWarning

    def show(message, category, *rest):
        file = sys.stdout if issubclass(category, ShmReplayWarning) else sys.stderr
        print(f"{{category.__name__}}: {{message}}", file=file)

    warnings.showwarning = show
    for line in sys.stdin:
        code, fails = json.loads(line)
        try:
            exec(compile(code, "<cell>", "exec"), globals())
        except Exception as error:
            if not fails:
                raise
            print(*traceback.format_exception_only(error), end="")
        else:
            assert not fails, "the cell is marked to fail, but did not"
        print({END_OF_CELL!r}, end="", flush=True)

_serve()
"""


@dataclass
class Mismatch:
    line: int
    start: int | None  # where the shown output lies in the page, if it has a place
    shown: str
    printed: str

    def __str__(self):
        return f"line {self.line} shows:\n{self.shown}\nbut it printed:\n{self.printed}"


class Reader:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.errors = self.folder / ".stderr"
        self.kernel = None
        self.mismatches = []

    def follow(self, block):
        for mark in block.marks:
            if mark.startswith("a LeRobot dataset is in"):
                lerobot.write(self.folder / mark.split()[-1], "v3.0")
        if block.is_cell:
            self._run_cell(block)
        elif block.language == "python":
            self._save(block)
        elif block.language == "diff" and block.file:
            self._change(block)
        elif block.language == "console":
            with self._beside(block):
                self._run_commands(block)

    def finish(self):
        if self.kernel:
            self.kernel.communicate(timeout=PATIENCE)
            self._require(self.kernel.returncode == 0, "the notebook failed at its end")
        errors = self.errors.read_text("utf-8") if self.errors.exists() else ""
        self._require("Traceback" not in errors, "a process raised")
        self._require("ShmReplayWarning" not in errors, "a process warned")

    def _require(self, condition, message):
        assert condition, f"{message}\n{self.errors.read_text('utf-8')[-6000:]}"

    def _start(self, command, stderr=None):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # A shell that started the tests in the background has left SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with self.errors.open("a") as errors:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr or errors,
            )

    def _run_cell(self, block):
        if not self.kernel:
            self.kernel = self._start([sys.executable, "-c", KERNEL])
        print(json.dumps([block.text, "fails" in block.marks]), file=self.kernel.stdin, flush=True)
        printed = ""
        while not printed.endswith(END_OF_CELL):
            line = self.kernel.stdout.readline()
            self._require(line, f"the cell at line {block.line} failed")
            printed += line
        printed = printed.removesuffix(END_OF_CELL)
        if block.output:
            self._compare(block.output, block.output.start, block.output.text, printed)
        else:
            self._compare(block, None, "", printed)

    def _save(self, block):
        file = self.folder / block.file
        if "as changed above" in block.marks:
            assert file.read_text("utf-8") == block.text, (
                f"line {block.line}: not\n{file.read_text('utf-8')}"
            )
        file.write_text(block.text, "utf-8")

    def _change(self, block):
        file = self.folder / block.file
        text = file.read_text("utf-8")
        hunks = block.text.partition("\n")[2]
        for hunk in filter(None, re.split(r"^@@.*\n", hunks, flags=re.M)):
            lines = hunk.splitlines()
            old = "".join(f"\n{line[1:]}" for line in lines if not line.startswith("+")) + "\n"
            new = "".join(f"\n{line[1:]}" for line in lines if not line.startswith("-")) + "\n"
            assert text.count(old) == 1, f"line {block.line}: not once in {block.file}:{old}"
            text = text.replace(old, new)
        file.write_text(text, "utf-8")

    def _run_commands(self, block):
        for found in re.finditer(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M):
            command, shown = found.groups()
            if "killed here" in block.marks:
                printed = self._run_and_kill(command, lines=shown.count("\n"))
            elif "fails" in block.marks:
                process = self._start(["sh", "-c", command], stderr=subprocess.STDOUT)
                printed = process.communicate()[0]
                self._require(process.returncode, f"`{command}` did not fail")
            else:
                process = self._start(["sh", "-c", command])
                printed = process.communicate()[0]
                self._require(process.returncode == 0, f"`{command}` failed")
            self._compare(block, block.start + found.start(2), shown, printed)

    def _run_and_kill(self, command, lines):
        with self._start(shlex.split(command)) as process:
            printed = "".join(process.stdout.readline() for _ in range(lines))
            process.kill()
            process.communicate()  # ends once its workers have gone too
        return printed

    @contextlib.contextmanager
    def _beside(self, block):
        """Runs the command of a "while ... runs" mark, from its first line of output on."""
        commands = [mark.split("`")[1] for mark in block.marks if mark.startswith("while")]
        if not commands:
            yield
            return
        with self._start(shlex.split(commands[0])) as process:
            try:
                self._require(process.stdout.readline(), f"`{commands[0]}` printed nothing")
                yield
            finally:
                process.terminate()
                process.communicate()

    def _compare(self, block, start, shown, printed):
        if not pages.matches(shown, printed, "numbers vary" in block.marks):
            self.mismatches.append(Mismatch(block.line, start, shown, printed))


def run(page):
    """Returns each output that is not as the page shows it."""
    with tempfile.TemporaryDirectory() as folder:
        reader = Reader(folder)
        try:
            for block in pages.blocks(page.read_text("utf-8")):
                reader.follow(block)
            reader.finish()
        finally:
            if reader.kernel:
                reader.kernel.kill()
                reader.kernel.wait()
        return reader.mismatches
