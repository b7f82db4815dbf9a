"""The `warpkiln` command."""

import argparse
import sys
from collections.abc import Sequence

from warpkiln import _info
from warpkiln._C import UnsupportedError
from warpkiln._check import command as check
from warpkiln._demo import command as demo
from warpkiln._usage import UsageError
from warpkiln._vllm import command as vllm
from warpkiln.bench import _command as bench

# Each module has `add_arguments(parser)` and `run(arguments)`, and its docstring is its help.
_COMMANDS = {"info": _info, "demo": demo, "check": check, "bench": bench, "vllm": vllm}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="warpkiln")
    parser.add_argument("--version", action="version", version=_info.versions())
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    arguments = parser.parse_args(argv)
    try:
        _COMMANDS[arguments.command].run(arguments)
    except (UsageError, UnsupportedError) as error:
        print(f"warpkiln {arguments.command}: {error}", file=sys.stderr)
        return 1
    return 0
