"""Runs every variant under each tool of compute-sanitizer, side by side."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
ROOT = Path(__file__).absolute().parents[2]
LAUNCHES = "tests/stress/test_launches.py"
# initcheck does not see what TMA stores, so these variants of moe have a test of their own.
STORE_BY_TMA = ["sorted", "sm90_gathering"]


def sanitize(tool, shard, tests):
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=20"]
    sanitizer += ["--show-backtrace=device"]
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *tests]
    env = os.environ | {"WARPKILN_SHARD": shard}
    if tool == "initcheck":  # It must see what torch's kernels write too.
        pytest += [f"--deselect={LAUNCHES}::test_variant[moe-{name}]" for name in STORE_BY_TMA]
    else:
        sanitizer += ["--kernel-name", "kns=warpkiln"]
    if tool == "synccheck":  # Its own estimate is too low, and the launch then fails.
        sanitizer += ["--num-cuda-barriers=4096"]
    if tool in ("memcheck", "initcheck"):  # Or a tensor would lie in a larger block, used before.
        env["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    with subprocess.Popen(
        sanitizer + pytest, cwd=ROOT, env=env, text=True, stdout=subprocess.PIPE
    ) as child:
        for line in child.stdout:
            print(f"{tool} {shard}: {line}", end="", flush=True)
    return child.returncode == 0


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"Other arguments go to pytest, in place of {LAUNCHES}."
    )
    parser.add_argument("--tool", action="append", choices=TOOLS, help="may be repeated")
    parser.add_argument("--shards", type=int, default=1, help="processes for each tool")
    arguments, tests = parser.parse_known_args()
    shards = [f"{index}/{arguments.shards}" for index in range(arguments.shards)]
    jobs = [(tool, shard) for tool in arguments.tool or TOOLS for shard in shards]
    with ThreadPoolExecutor(len(jobs)) as pool:
        clean = list(pool.map(lambda job: sanitize(*job, tests or [LAUNCHES]), jobs))
    failed = sorted({tool for (tool, _), ok in zip(jobs, clean, strict=True) if not ok})
    sys.exit(f"not clean: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
