from collections.abc import Callable

from torch import Tensor

class UnsupportedError(RuntimeError): ...
class NoDataError(ValueError): ...
class CuinferLayoutError(ValueError): ...

class DeviceFacts:
    def __init__(
        self,
        arch: int,
        sm_count: int,
        shared_bytes_per_block: int,
        shared_bytes_per_sm: int,
        l2_bytes: int,
        dram_gb_per_s: int,
    ) -> None: ...

class TensorDescription:
    def __init__(
        self, like: Tensor, shape: list[int], strides: list[int], gpu: int | None, address: int, /
    ) -> None: ...

ARCHS: str

def are_plain(args: tuple[object, ...], grad_is_enabled: bool, /) -> bool: ...
def validate(op: Callable[..., bool], args: tuple[object, ...], /) -> None: ...
def device_facts(index: int, /) -> DeviceFacts: ...
def start_recording_kernels() -> None: ...
def stop_recording_kernels() -> list[tuple[str, str]]: ...
def quantize_fp8(x: Tensor, q: Tensor, scale: Tensor, block_rows: int, pow2: bool, /) -> bool: ...
def dequantize_fp8(q: Tensor, scale: Tensor, out: Tensor, block_rows: int, /) -> bool: ...
def fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    bias: Tensor | None,
    out: Tensor,
    batch_invariant: bool,
    kernel: str | None,
    constant_weights: bool,
    /,
) -> bool: ...
def fp8_grouped_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    bias: Tensor | None,
    out: Tensor,
    batch_invariant: bool,
    kernel: str | None,
    offsets: Tensor | None,
    counts: Tensor | None,
    /,
) -> bool: ...
def fp8_gemm_kernels() -> list[str]: ...
def fp8_gemm_plans(
    device: DeviceFacts,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    bias: Tensor | None,
    out: Tensor,
    batch_invariant: bool,
    offsets: Tensor | None,
    counts: Tensor | None,
    /,
) -> list[tuple[str, float]]: ...
def cuinfer_load_error() -> str: ...
def gemm(*args: Tensor | bool | str | None) -> bool: ...
def gemm_kernels() -> list[str]: ...
def gemm_plans(device: DeviceFacts, *args: Tensor | bool | None) -> list[tuple[str, float]]: ...
def quantize_mx(x: Tensor, data: Tensor, scale: Tensor, format: str, /) -> bool: ...
def dequantize_mx(data: Tensor, scale: Tensor | None, out: Tensor, format: str, /) -> bool: ...
def mx_gemm(*args: Tensor | str | None) -> bool: ...
def mx_gemm_kernels() -> list[str]: ...
def mx_gemm_plans(device: DeviceFacts, *args: Tensor | str | None) -> list[tuple[str, float]]: ...
def validate_mx_weights(b: Tensor, b_scale: Tensor | None, b_format: str | None, /) -> None: ...
def moe(
    x: Tensor,
    w_up: Tensor,
    w_up_scale: Tensor | None,
    w_down: Tensor,
    w_down_scale: Tensor | None,
    topk_ids: Tensor,
    topk_weights: Tensor,
    out: Tensor,
    up_bias: Tensor | None,
    down_bias: Tensor | None,
    format: str,
    activation: str,
    swiglu_alpha: float,
    swiglu_limit: float,
    /,
) -> bool: ...
def causal_conv1d_update(*args: object) -> bool: ...
def selective_state_update(*args: object) -> bool: ...
def selective_state_update_kernels() -> list[str]: ...
def selective_state_update_plans(
    device: DeviceFacts, /, *args: object
) -> list[tuple[str, float]]: ...
