"""Which kernel variants exist, and which ones ran."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from warpkiln import _C

VARIANTS: dict[str, Callable[[], list[str]]] = {
    "decode_attention": _C.decode_attention_kernels,
    "fp8_gemm": _C.fp8_gemm_kernels,
    "fp8_grouped_gemm": _C.fp8_grouped_gemm_kernels,
    "gemm": _C.gemm_kernels,
    "moe": _C.moe_kernels,
    "mx_gemm": _C.mx_gemm_kernels,
    "selective_scan": _C.selective_scan_kernels,
    "selective_state_update": _C.selective_state_update_kernels,
}


def kernels(op: str) -> list[str]:
    """The names that `op` takes as `kernel=` in this build."""
    if op not in VARIANTS:
        raise ValueError(f"op is {op!r}, expected one of: {', '.join(VARIANTS)}")
    return VARIANTS[op]()


@contextmanager
def record_kernels() -> Iterator[Counter[tuple[str, str]]]:
    """Count this thread's launches by (op, kernel). The counter is filled on exit."""
    launches: Counter[tuple[str, str]] = Counter()
    _C.start_recording_kernels()
    try:
        yield launches
    finally:
        launches.update(_C.stop_recording_kernels())
