"""A kernel is compiled again only if the folder of its headers changes."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.build.helpers import data

HEADERS = {
    "lib/outer.h": '#include "lib/inner.h"\n#include <vector>\n',
    "lib/inner.h": '#include "lib/outer.h"\n',
    "lib/log.h": "void Log();\n",
}


@pytest.fixture
def prune(tmp_path):
    def run(source, *options, headers=HEADERS):
        for name, text in {"a.cu": source, **headers}.items():
            (tmp_path / Path(name).name).write_text(text)
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        names = [f"{name}={Path(name).name}" for name in headers]
        subprocess.run([data("PRUNE"), folder, "a.cu", *names, *options], cwd=tmp_path, check=True)
        return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.h")}

    return run


def test_includes_are_followed_through_a_cycle(prune):
    assert set(prune('#include "lib/outer.h"\n')) == {"lib/outer.h", "lib/inner.h"}


def test_an_edit_reaches_only_the_sources_that_include_the_header(prune):
    edited = HEADERS | {"lib/log.h": "void Log(int);\n"}
    without, with_log = '#include "lib/outer.h"\n', '#include "lib/log.h"\n'
    assert prune(without) == prune(without, headers=edited)
    assert prune(with_log) != prune(with_log, headers=edited)


@pytest.mark.parametrize(
    "source",
    [
        '#include "lib/log.h"',
        '  #  include\t"lib/log.h"  // Why.\r\n',
        "#include<lib/log.h>\n",
        '#if __CUDA_ARCH__ >= 900\n#include "lib/log.h"\n#endif\n',
    ],
)
def test_a_copy_names_its_original(prune, source):
    assert prune(source) == {"lib/log.h": '#line 1 "log.h"\nvoid Log();\n'}


def test_a_comment_includes_nothing(prune):
    assert prune('// #include "lib/log.h"\n#\n') == {}


def test_a_forced_header_counts_as_included(prune):
    assert set(prune("", "--forced", "lib/inner.h")) == {"lib/inner.h", "lib/outer.h"}
