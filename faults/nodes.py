"""The real `mailsvc` processes that a campaign runs, and what can be done to them."""

import asyncio
import os
import resource
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.ports import free_port

_ROOT = Path(__file__).resolve().parent.parent
_START_SECONDS = 120
#: In the campaign's folder. It holds the nanoseconds by which the nodes' clocks are out.
CLOCK_FILE = "clock"


class CampaignError(Exception):
    """The campaign could not be carried out."""


class Node:
    def __init__(
        self, name: str, environment: Mapping[str, str], folder: Path, defect: str | None
    ) -> None:
        self.name = name
        self.port = free_port() if name.startswith("api") else None  # type: ignore[no-untyped-call]
        self.log = folder / f"{name}.log"
        #: Held by the fault that is acting on it.
        self.lock = asyncio.Lock()
        #: Crashes and tracebacks: no fault excuses them.
        self.crashes: list[str] = []
        #: Another checkout, to run in place of this one.
        self.checkout: Path | None = None
        self._launcher = ["faults.launcher", str(folder / CLOCK_FILE), defect or ""]
        self._role = ["serve", "--no-worker", "--port", str(self.port)] if self.port else ["worker"]
        self._environment = environment
        self._process: asyncio.subprocess.Process | None = None
        self._should_be_running = False

    async def start(self) -> None:
        """Like a supervisor, it tries again while the database is away."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                while not await self._start_once():
                    await asyncio.sleep(0.2)
                return
        raise CampaignError(f"{self.name} would not start: {self.log.read_text()[-2000:]}")

    async def kill(self, how: signal.Signals = signal.SIGKILL) -> None:
        self._should_be_running = False
        if self._process:
            self._signal(how)
            await self._process.wait()
            await self._following

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    @contextmanager
    def disk_full(self) -> Iterator[None]:
        """Makes the kernel refuse every write that the process makes to a file. Linux only."""
        assert self._process
        pid = self._process.pid
        soft, hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, hard))
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (soft, hard))

    def _signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    async def _start_once(self) -> bool:
        # The log goes through a pipe, so that a full disk doesn't silence it.
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", *(["mailsvc"] if self.checkout else self._launcher)),
            *self._role,
            env=self._environment,
            cwd=self.checkout or _ROOT,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        ready: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._following = asyncio.create_task(self._follow(self._process, ready))
        return await asyncio.shield(ready)

    async def _follow(
        self, process: asyncio.subprocess.Process, ready: asyncio.Future[bool]
    ) -> None:
        assert process.stdout
        started = b" listening " if self.port else b" worker started "
        before = b""
        with self.log.open("ab", buffering=0) as log:
            async for line in process.stdout:
                if b" email sent " not in line:
                    log.write(line)
                if line.startswith(b"Traceback") and before.strip():
                    self.crashes.append(
                        f"{self.name} logged a traceback: {before.decode().strip()}"
                    )
                if not ready.done() and started in line:
                    self._should_be_running = True
                    ready.set_result(True)
                before = line
        status = await process.wait()
        if not ready.done():
            ready.set_result(False)
        elif self._should_be_running:
            self.crashes.append(f"{self.name} ended by itself, with status {status}")
