"""A checkpoint's tensors: their names, dtypes and shapes at once, and their bytes on demand."""

import os
from collections.abc import Iterable
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

# Pages of a mapped file count as the process's memory until the file is closed.
_MAPPED_BYTES = 2**26


class Checkpoint:
    def __init__(self, name: str, headers: dict[str, Tensor]) -> None:
        self.name = name
        self.headers = headers  # Meta tensors.
        self._paths: dict[str, str] = {}
        self._slices: dict[str, tuple[str, Any]] = {}
        self._file: Any = None
        self._path = ""
        self._mapped = 0

    @classmethod
    def open(cls, name: str, paths: Iterable[str]) -> "Checkpoint":
        self = cls(name, {})
        for path in paths:
            try:
                with safe_open(path, "pt") as file:
                    headers = {key: file.get_tensor(key).to("meta") for key in file.offset_keys()}
            except SafetensorError as error:
                raise ValueError(f"{path} is truncated or damaged: {error}") from error
            for key in sorted(headers.keys() & self.headers.keys()):
                files = " and ".join(map(os.path.basename, (self._paths[key], path)))
                raise ValueError(f"{name} has {key} in {files}, expected it once")
            self.headers.update(headers)
            self._paths.update(dict.fromkeys(headers, path))
        return self

    def add_slice(self, key: str, whole: str, index: Any) -> None:
        """Let `key` stand for `whole[index]`."""
        self.headers[key] = self.headers[whole][index]
        self._slices[key] = whole, index

    def key_in_file(self, key: str) -> str:
        return self._slices[key][0] if key in self._slices else key

    def read(self, key: str) -> Tensor:
        """A view of the file, which the caller copies."""
        key, index = self._slices.get(key, (key, ...))
        if self._paths[key] != self._path or self._mapped > _MAPPED_BYTES:
            self._path, self._mapped = self._paths[key], 0
            self._file = safe_open(self._path, "pt")
        tensor: Tensor = self._file.get_tensor(key)[index]
        self._mapped += tensor.nbytes
        return tensor

    def describe(self, key: str) -> str:
        header = self.headers[key]
        return f"{key} as {str(header.dtype).removeprefix('torch.')} {tuple(header.shape)}"
