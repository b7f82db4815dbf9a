"""A vLLM engine in a process of its own, since a plug-in cannot be unloaded."""

import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from warpkiln._vllm import models

T = TypeVar("T")

_llm: Any = None  # In the engine's process.


class Engine:
    """It starts in the background. `folder` gets the model's config and the engine's log."""

    def __init__(
        self,
        folder: Path,
        config: Mapping[str, Any],
        options: Mapping[str, Any],
        environment: Mapping[str, str],
    ) -> None:
        folder.mkdir(parents=True)
        self.log = folder / "log.txt"
        (folder / "config.json").write_text(json.dumps(config))
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.started = self.process.submit(_start, self.log, options, environment)

    def submit(self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Call `function(llm, *args)` in the engine's process."""
        return self.process.submit(_call, function, *args)

    def announced(self) -> list[str]:
        """The plug-in's lines of the log."""
        lines = self.log.read_text(errors="replace").splitlines()
        return [line[line.index("] warpkiln ") + 2 :] for line in lines if "] warpkiln " in line]

    def close(self) -> None:
        self.process.shutdown(cancel_futures=True)


def _call(function: Callable[..., T], *args: Any) -> T:
    return function(_llm, *args)


def _start(log: Path, options: Mapping[str, Any], environment: Mapping[str, str]) -> None:
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    # The loader is registered in this process only, and the profiler sees no other.
    os.environ.update(environment, VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="INFO")
    from vllm import LLM

    global _llm
    _llm = LLM(str(log.parent), load_format=register_loader(), skip_tokenizer_init=True, **options)
    sys.stdout.flush()


def register_loader() -> str:
    """Return the `load_format` that gives a model its seeded checkpoint."""
    from vllm.model_executor.model_loader import BaseModelLoader, register_model_loader

    class SeededLoader(BaseModelLoader):  # type: ignore[misc]
        def download_model(self, model_config: Any) -> None:
            pass

        def load_weights(self, model: Any, model_config: Any) -> None:
            device = next(model.parameters()).device
            model.load_weights(iter(models.Checkpoint(model_config.hf_config, device)))

    register_model_loader("seeded")(SeededLoader)
    return "seeded"
