"""No action uses a compiler or header of the host, or a file that it does not declare.

That is also what a remote cache and remote execution need. Every command of the wheels is read,
and one of each kind is traced.
"""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.build.helpers import data

COMMANDS = json.loads(Path(data("COMMANDS")).read_text())
TRACED = [command for command in COMMANDS if "log" in command]

PINNED_PROGRAMS = re.compile(r"external/|bazel-out/.*/tools/headers/prune$")
# nvcc runs its steps through the shell, and any program needs the C library's run-time files.
HOST_PROGRAMS = re.compile(r"(/usr)?/bin/(sh|rm)")
HOST_FILES = re.compile(
    r"/(dev|etc|proc|sys)/.*|/usr/lib/os-release|/usr/(lib|share)/(locale|zoneinfo)/.*"
    r"|(/usr)?/lib(64|/x86_64-linux-gnu)?/(gconv/.*|lib(c|dl|gcc_s|m|pthread|rt|util)[-.][.\w]*)"
    r"|.*/external/.*/bfd-plugins/.*"  # ar loads any that it finds beside itself, and needs none.
)

each_trace = pytest.mark.parametrize("command", TRACED, ids=lambda command: command["mnemonic"])


def test_every_kind_of_step_is_traced():
    kinds = {command["mnemonic"] for command in TRACED}
    assert kinds >= {"CppArchive", "CppCompile", "CppLink", "CudaCompile", "PruneHeaders", "Wheel"}


def test_every_command_runs_a_pinned_program_and_names_no_absolute_path():
    for command in COMMANDS:
        assert PINNED_PROGRAMS.match(command["argv"][0])
        absolute = [word for word in command["argv"] if re.search(r"(^|^-[BIL]|[=,@])/", word)]
        assert not absolute
        for name, value in command["env"].items():
            assert "/" not in value or name == "PATH" or value == "/proc/self/cwd"


def test_kernels_are_compiled_once_for_all_pythons():
    outputs = [c["argv"][c["argv"].index("-o") + 1] for c in COMMANDS if "Compile" in c["mnemonic"]]
    # A kernel compiled for a second configuration would have the same path under another bin/.
    counts = Counter(output.partition("/bin/")[2] for output in outputs)
    assert {count for path, count in counts.items() if path.startswith("kernels/")} == {1}
    assert sum(path.endswith("/module.pic.o") for path in counts) == 4
    per_python = [c["argv"] for c in COMMANDS if "/include/python3" in " ".join(c["argv"])]
    assert all("binding" in argv[argv.index("-c") + 1] for argv in per_python)


def test_a_kernel_sees_our_headers_only_through_its_pruned_folder():
    kernels = [command["own_inputs"] for command in COMMANDS if "own_inputs" in command]
    assert kernels
    for inputs in kernels:
        assert sorted(Path(path).suffix for path in inputs) == [".cu", ".headers"]


@each_trace
def test_it_runs_no_program_of_the_host(command):
    programs = re.findall(r'execve\("(.*?)"', Path(command["log"]).read_text())
    assert command["argv"][0] in programs
    assert not [
        p for p in programs if not (PINNED_PROGRAMS.search(p) or HOST_PROGRAMS.fullmatch(p))
    ]


@each_trace
def test_it_reads_only_what_it_declares(command):
    opens = re.findall(r"(O_[\w|]+).*= \d+<(.*?)>", Path(command["log"]).read_text())
    written = {path for flags, path in opens if "O_CREAT" in flags}
    read = {path for flags, path in opens if "O_DIRECTORY" not in flags} - written
    declared = tuple(f"/{path}" for path in command["inputs"])
    assert any(path.endswith(declared) for path in read)
    undeclared = {p for p in read if not re.sub(r"(?<=\.headers)/.*", "", p).endswith(declared)}
    assert not {p for p in undeclared if not HOST_FILES.fullmatch(p)}
