"""Prints how each op's time grows when one size is ten times the usual. It needs the GPU alone."""

import itertools

from warpkiln._check.descriptions import OPS
from warpkiln._check.draws import Draw
from warpkiln.bench._timing import Replay

USUAL = {"m": 512, "n": 1536, "k": 1536, "experts": 4, "topk": 2}
USUAL |= {"batch": 16, "tokens": 2, "heads": 4, "dim": 128, "dstate": 64}

FORMS = {
    "selective_scan": [{}, {"tokens": 256}],  # Two tokens time only the moves of its state.
    "fp8_grouped_gemm": [
        {"groups": form, "runs": 6} for form in ("offsets", "counts", "aligned", "row_experts")
    ],
}


def grown_calls(op, seeds=3):
    """Yields a size's name, a usual call, and that call with the size ten times as large."""
    sizes = {name: size for name, size in op.examples[0].items() if type(size) is int}
    sizes |= USUAL | {"strays": 0}
    forms = [sizes | form for form in FORMS.get(op.name, [{}])]
    for seed, sizes in itertools.product(range(seeds), forms):
        draw = Draw(seed, "cuda", **sizes)
        usual = op.make(draw)
        for name in [name for name in draw.sizes_drawn if name in sizes]:
            grown = sizes | {name: 10 * sizes[name]}
            yield name, usual, op.make(Draw(seed, "cuda", **grown))


def microseconds(op, call):
    replay = Replay(op.run, [call])
    return min(replay.microseconds() for _ in range(3))


def main():
    print("the largest time at ten times a size, over the usual time")
    for op in OPS.values():
        worst = {}
        for name, usual, grown in grown_calls(op):
            ratio = microseconds(op, grown) / microseconds(op, usual)
            worst[name] = max(worst.get(name, 0), ratio)
        print(f"{op.name}:", ", ".join(f"{name} {ratio:.1f}" for name, ratio in worst.items()))


if __name__ == "__main__":
    main()
