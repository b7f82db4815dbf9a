"""How far each kind of state drifts from float64 over a long sequence."""

from typing import NamedTuple

import torch

from warpkiln.ops._ssu import selective_state_update

_STEPS, _HEADS, _DIM, _DSTATE = 4096, 4, 16, 32


class Drift(NamedTuple):
    """Errors of the final state, relative to its root mean square."""

    rms: float
    bias: float
    bias_uncertainty: float  # The standard error of `bias`, if elements err independently.


def drift(state_dtype: torch.dtype, *, stochastic: bool, device: str) -> Drift:
    """Decode 4,096 tokens in heads that remember about 250, 500, 1,000 and 2,000 of them.

    Slow heads are the hard case: a step changes the state by less than a 16-bit format's spacing.
    """
    generator = torch.Generator().manual_seed(0)
    x = (torch.rand(_STEPS, 1, _HEADS, _DIM, generator=generator) + 0.5).to(device)
    B = (torch.rand(_STEPS, 1, 1, _DSTATE, generator=generator) + 0.5).to(device)
    rates = -torch.tensor([4, 2, 1, 0.5], device=device)[:, None, None]
    step = torch.full((), 2.0**-10, device=device)
    A, dt = rates.expand(_HEADS, _DIM, _DSTATE), step.expand_as(x[0])

    state = x.new_zeros(1, _HEADS, _DIM, _DSTATE, dtype=state_dtype)
    scale = torch.ones_like(x[0]) if state_dtype == torch.int16 else None
    seeds = torch.arange(_STEPS, device=device)
    for t in range(_STEPS):
        seed = seeds[t] if stochastic else None
        selective_state_update(state, x[t], dt, A, B[t], B[t], state_scale=scale, rand_seed=seed)

    ages = (_STEPS - 1 - seeds).double()[:, None]
    weights = torch.exp(ages * step * rates.flatten()) * step
    want = torch.einsum("th,thd,tn->hdn", weights, x[:, 0].double(), B[:, 0, 0].double())
    got = state[0].double() * (1 if scale is None else scale[0, ..., None])
    error = (got - want) / want.square().mean().sqrt()
    uncertainty = error.std() / error.numel() ** 0.5
    return Drift(float(error.square().mean().sqrt()), float(error.mean()), float(uncertainty))


if __name__ == "__main__":
    where = "cuda" if torch.cuda.is_available() else "cpu"
    print("| state | rounding | rms error | mean error |\n|---|---|---|---|")
    for name in ("float32", "int16", "float16", "bfloat16"):
        for noisy in (False, True)[: 1 + name.endswith("float16")]:
            rms, bias, _ = drift(getattr(torch, name), stochastic=noisy, device=where)
            print(f"| {name} | {'stochastic' if noisy else 'nearest'} | {rms:.1e} | {bias:+.1e} |")
