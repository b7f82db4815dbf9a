"""Writes a wheel, the same bytes each time: `write_wheel.py WHEEL MANIFEST PYPROJECT README`."""

import base64
import hashlib
import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import tomllib


def headers(fields: list[tuple[str, str]]) -> str:
    return "".join(f"{key}: {value}\n" for key, value in fields)


def metadata(project: dict[str, Any], licenses: list[str], readme: str) -> str:
    """Returns the core metadata for pyproject.toml's [project] table."""
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", project["name"]),
        ("Version", project["version"]),
        ("Summary", project["description"]),
        ("License-Expression", project["license"]),
        *(("License-File", name) for name in licenses),
        *(("Classifier", classifier) for classifier in project["classifiers"]),
        ("Requires-Python", project["requires-python"]),
        *(("Requires-Dist", requirement) for requirement in project["dependencies"]),
    ]
    for extra, requirements in project["optional-dependencies"].items():
        fields.append(("Provides-Extra", extra))
        fields += [("Requires-Dist", f'{needed}; extra == "{extra}"') for needed in requirements]
    fields.append(("Description-Content-Type", "text/markdown"))
    return f"{headers(fields)}\n{readme}"


def entry_points(project: dict[str, Any]) -> str:
    """Returns entry_points.txt for pyproject.toml's [project] table."""
    groups = {"console_scripts": project["scripts"], **project.get("entry-points", {})}
    return "\n".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in groups.items()
    )


def record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def main(wheel: Path, manifest: Path, pyproject: Path, readme: Path) -> None:
    project = tomllib.loads(pyproject.read_text())["project"]
    name, version, tag = wheel.stem.split("-", 2)
    if version.partition("+")[0] != project["version"]:
        sys.exit(f"MODULE.bazel has version {version}, but pyproject.toml has {project['version']}")
    project["version"] = version  # With the name of the toolkit, if that is not the default.

    sources = json.loads(manifest.read_text())
    files = {path: Path(source).read_bytes() for path, source in sources.items()}
    info = f"{name}-{version}.dist-info/"
    prefix = f"{info}licenses/"
    licenses = [path.removeprefix(prefix) for path in files if path.startswith(prefix)]
    fields = [("Wheel-Version", "1.0"), ("Generator", name), ("Root-Is-Purelib", "false")]
    files[f"{info}METADATA"] = metadata(project, licenses, readme.read_text()).encode()
    files[f"{info}WHEEL"] = headers([*fields, ("Tag", tag)]).encode()
    files[f"{info}entry_points.txt"] = entry_points(project).encode()
    record = "".join(record_line(path, data) for path, data in files.items())
    files[f"{info}RECORD"] = f"{record}{info}RECORD,,\n".encode()

    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)  # Dated 1980, not now.
            entry.external_attr = (0o100755 if path.endswith(".so") else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
