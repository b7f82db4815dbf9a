"""DeepGEMM's launch settings. They cannot change a result, and are only remembered."""

import torch

__all__ = ["get_num_sms", "get_pdl", "set_num_sms", "set_pdl"]

_num_sms, _pdl = 0, False


def set_num_sms(new_num_sms: int) -> None:
    """0 means all of them. Our kernels plan for the whole GPU in any case."""
    global _num_sms
    if not isinstance(new_num_sms, int) or new_num_sms < 0:
        raise ValueError(f"new_num_sms is {new_num_sms!r}, expected an int that is not negative")
    _num_sms = new_num_sms


def get_num_sms() -> int:
    return _num_sms or torch.cuda.get_device_properties().multi_processor_count


def set_pdl(new_enable_pdl: bool) -> None:
    """Our kernels follow `WARPKILN_PDL` in any case."""
    global _pdl
    _pdl = bool(new_enable_pdl)


def get_pdl() -> bool:
    return _pdl
