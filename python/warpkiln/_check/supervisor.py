"""Runs jobs in a child process, and outlives whatever they do to it."""

import json
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
_MARK = "outcome "  # Drivers may print too.


class Outcome(NamedTuple):
    status: str
    detail: str

    def announce(self) -> None:
        print(f"\n{_MARK}{json.dumps(self)}", flush=True)


def _until_failure(command: Sequence[str], jobs: int, timeout: float) -> Iterator[Outcome]:
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    def listen() -> None:
        assert child.stdout
        last_words: deque[str] = deque(maxlen=3)
        with child.stdout as lines:
            for line in map(str.strip, lines):
                if line.startswith(_MARK):
                    outcomes.put(Outcome(*json.loads(line.removeprefix(_MARK))))
                    last_words.clear()
                elif line:
                    last_words.append(line)
        ending = f"the process ended with status {child.wait()}"
        outcomes.put(Outcome(FAILED, "; ".join([ending, *last_words])))

    threading.Thread(target=listen, daemon=True).start()
    try:
        for _ in range(jobs):
            try:
                outcome = outcomes.get(timeout=timeout)
            except queue.Empty:
                outcome = Outcome(FAILED, f"it hung: no result in {timeout:g} s")
            yield outcome
            if outcome.status == FAILED:
                return
    finally:
        child.kill()


def supervise(worker: Sequence[str], jobs: Sequence[str], timeout: float) -> Iterator[Outcome]:
    """Yield each job's outcome. `worker` takes jobs as arguments, and announces theirs in order.

    A fault poisons a GPU context, so the jobs after any failure get a new process.
    """
    done = 0
    while done < len(jobs):
        for outcome in _until_failure([*worker, *jobs[done:]], len(jobs) - done, timeout):
            done += 1
            yield outcome
