"""Our convolution, scan, state update and gated norm in vLLM's Mamba-2 layers, on its caches."""

from typing import Any

from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.v1.attention.backends.utils import NULL_BLOCK_ID

from warpkiln.integrations._servers import HALF_DTYPES, Needs
from warpkiln.integrations.vllm import _engine
from warpkiln.ops._causal_conv1d import causal_conv1d_update
from warpkiln.ops._rms_norm import rms_norm
from warpkiln.ops._selective_scan import selective_scan
from warpkiln.ops._ssu import selective_state_update


class WarpkilnMambaMixer2(MambaMixer2):  # type: ignore[misc]
    def conv_ssm_forward(self, projected_states: Tensor, output: Tensor) -> None:
        """A step's tokens are first those that decode, then prompts, then padding."""
        step = (get_forward_context().attn_metadata or {}).get(self.prefix)
        if step is None and not self.cache_config.enable_prefix_caching:
            return  # vLLM would tune its kernels, which only prefix caching needs.
        if step is None or step.checkpoint_chunk_idx is not None:
            super().conv_ssm_forward(projected_states, output)
            return
        decoding = slice(step.num_decode_tokens)
        prompts = slice(decoding.stop, decoding.stop + step.num_prefill_tokens)
        if step.num_decodes:
            slots = step.state_indices_tensor_d[decoding, 0]
            self._advance(
                selective_state_update, projected_states[decoding], output[decoding], slots
            )
        if step.num_prefills:
            self._advance(
                selective_scan,
                projected_states[prompts],
                output[prompts],
                step.state_indices_tensor_p,
                cu_seqlens=step.query_start_loc_p,
                has_initial_state=step.has_initial_states_p,
            )

    def _advance(
        self, recurrence: Any, projected: Tensor, output: Tensor, slots: Tensor, **ragged: Any
    ) -> None:
        window, state = self.kv_cache
        heads, dim, dstate = state.shape[1:]
        inputs, dt = projected[:, heads * dim :].split([self.tped_conv_size, heads], 1)
        inputs = causal_conv1d_update(
            inputs,
            window if is_conv_state_dim_first() else window.mT,
            self.conv_weights,
            self.conv1d.bias,
            self.activation,
            conv_state_indices=slots,
            pad_slot_id=NULL_BLOCK_ID,
            **ragged,
        )
        x, b, c = self.split_hidden_states_B_C_fn(inputs)
        recurrence(
            state,
            x.unflatten(1, (heads, dim)),
            dt[..., None].expand(-1, heads, dim),
            self.A[:, None, None].expand(heads, dim, dstate),
            b.unflatten(1, (-1, dstate)),
            c.unflatten(1, (-1, dstate)),
            self.D[:, None].expand(heads, dim),
            dt_bias=self.dt_bias[:, None].expand(heads, dim),
            dt_softplus=True,
            state_batch_indices=slots,
            pad_slot_id=NULL_BLOCK_ID,
            out=output.unflatten(1, (heads, dim)),
            **ragged,
        )


def gated_norm(norm: Any, x: Tensor, gate: Tensor) -> Tensor:
    return rms_norm(x, norm.weight, norm.variance_epsilon, gate=gate, group_size=norm.group_size)


def take_mixer(mixer: Any, config: Any) -> bool:
    if not _engine.takes("mamba", "some Mamba layers", lambda: _needs(mixer, config)):
        return False
    mixer.__class__ = WarpkilnMambaMixer2
    return True


def _needs(mixer: Any, config: Any) -> Needs:
    options = mixer.mamba_config
    return {
        "one GPU": mixer.tp_size == 1,
        "vLLM's default Mamba back ends": (
            options.backend.name == options.prefill_backend.name == "TRITON"
        ),
        "speculative decoding to be off": config.speculative_config is None,
        "ReplaySSM and stochastic rounding to be off": (
            not mixer.use_replayssm and not options.enable_stochastic_rounding
        ),
        "batch invariance to be off": not _engine.promises()["batch_invariant"],
        "16-bit activations": config.model_config.dtype in HALF_DTYPES,
        "SiLU after the convolution": mixer.activation in ("silu", "swish"),
        "a state of at most 512 columns": mixer.ssm_state_size <= 512,
    }
