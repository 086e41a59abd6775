"""Start and stop the programs under measurement, and read what their process trees use."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MB = 1_000_000

Command = Sequence[str | Path]
Process = subprocess.Popen[bytes]

_PROJECT = Path(__file__).parents[2]
_START_SECONDS = 60
_STOP_SECONDS = 20


class BenchmarkError(Exception):
    """The run went wrong, so its figures would mean nothing."""


def program(name: str) -> str | None:
    """Find a program, also in the folders that are often outside a user's PATH."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Our environment without the user's mailsvc settings, which could name a real provider."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MAILSVC_")}
    return {**kept, "PYTHONPATH": str(_PROJECT), **extra}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. TMPDIR must be on a real disk, or durability costs nothing."""
    with tempfile.TemporaryDirectory(prefix="mailsvc-bench-") as name:
        yield Path(name)


@contextmanager
def running(
    command: Command,
    log: Path,
    *,
    env: Mapping[str, str] | None = None,
    ready: Callable[[], bool] = lambda: True,
) -> Iterator[Process]:
    """Run a program in its log's folder and in a process group of its own, which ends with it."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment(env or {}),
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{' '.join(map(str, command))} did not start")
            time.sleep(0.05)
        yield process
    except Exception as error:
        error.add_note(f"The end of {log.name}:\n{tail(log, 2000)}")
        raise
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def tail(path: Path, size: int) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")


@dataclass(frozen=True)
class Usage:
    """Totals over process trees. Peaks are the kernel's own, so no short spike is missed."""

    resident_mb: float
    peak_mb: float
    # Pages that processes share are counted once, which is fair to programs that fork a lot.
    proportional_peak_mb: float
    open_files: int
    cpu_seconds: float


def usage(pids: Iterable[int]) -> Usage:
    """What these processes and all their descendants use. Linux only."""
    resident = peak = shared_twice = open_files = 0
    cpu = 0.0
    for root in map(psutil.Process, pids):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                memory, files = process.memory_full_info(), process.num_fds()
                peak += max(memory.rss, _high_water_mark(process.pid))
                resident += memory.rss
                shared_twice += memory.rss - memory.pss
                open_files += files
                # Children that have ended count in their parent.
                cpu += sum(process.cpu_times()[:4])
    return Usage(resident / MB, peak / MB, (peak - shared_twice) / MB, open_files, cpu)


def _high_water_mark(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))
