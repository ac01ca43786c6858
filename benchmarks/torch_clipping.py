"""One batch's clipped sum in PyTorch: time and peak memory beside no privacy, Opacus and vmap.

Every method runs the same module on the same batch, at its best thread count and memory layout.
The peers stop at the clipped sum: no noise, optimizer step or flattening. Memory is the most that
PyTorch's tensors take at once during a call in the default layout, beyond what they took before.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate

from benchmarks.harness import THREAD_COUNTS, Row, Timing, require, side_by_side, speedup, time_call

# The most time that each may take, over that of no privacy: the level reached, with a margin for
# noise and other processors. docs/pytorch.md says where the extra time goes.
MLP = "784-256-10 MLP"
MOST_OVERHEAD = {MLP: 2.2, "small CNN": 2.0, "2-layer transformer": 1.7}
LARGE_BATCH, MOST_LARGE_OVERHEAD = 4096, 1.3
OURS, PLAIN = "Hushfed", "no privacy"


def run() -> Iterator[Row]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    require("torch")
    require("opacus")
    with warnings.catch_warnings(action="ignore"):  # of Opacus's hooks and vmap's slow kernels
        for name in MOST_OVERHEAD:
            yield from compare(name)
        yield large_batch()


def compare(name: str) -> Iterator[Row]:
    from benchmarks.scripts.torch_peers import case, checked_methods

    module, inputs, targets = case(name)
    methods = checked_methods(module, inputs, targets)
    best = best_times(methods)
    ours, plain = best.pop(OURS), best.pop(PLAIN)
    label = f"PyTorch, {name}, batch {len(inputs)}"
    for peer in sorted(best.values(), key=lambda timing: timing.seconds):
        yield speedup(label, ours, peer, 1)
    yield overhead(label, ours, plain, MOST_OVERHEAD[name])

    peaks = {
        method: peak_bytes(call) / 2**20 for method, call in methods.items() if "," not in method
    }
    mine = peaks.pop(OURS)
    others = ", ".join(f"{peak:.1f} MiB ({method})" for method, peak in peaks.items())
    yield Row(f"{label}, peak memory", f"{mine:.1f} MiB", others)


def large_batch() -> Row:
    """Without the peers, some of which would take gigabytes."""
    from benchmarks.scripts.torch_peers import case, hushfed, plain

    given = case(MLP, LARGE_BATCH)
    best = best_times({OURS: hushfed(*given), PLAIN: partial(plain, *given)})
    label = f"PyTorch, {MLP}, batch {LARGE_BATCH}"
    return overhead(label, best[OURS], best[PLAIN], MOST_LARGE_OVERHEAD)


def best_times(methods: Mapping[str, Callable[[], object]]) -> dict[str, Timing]:
    """Each method at its best thread count and variant, which follows a comma in its name."""
    import torch

    def timed(method: str, threads: int) -> float:
        torch.set_num_threads(threads)
        return time_call(methods[method])

    trials = {f"{m}, threads={n}": partial(timed, m, n) for m in methods for n in THREAD_COUNTS}
    seconds = side_by_side(trials, turns=3)
    return {
        method: Timing(*min((s, key) for key, s in seconds.items() if key.startswith(method)))
        for method in dict.fromkeys(variant.split(",")[0] for variant in methods)
    }


def overhead(label: str, ours: Timing, plain: Timing, most: float) -> Row:
    ratio = ours.seconds / plain.seconds
    shown = f"{ratio:.2f}x the time", f"at most {most}x"
    return Row(label, str(ours), str(plain), *shown, ratio <= most)


def peak_bytes(call: Callable[[], object]) -> int:
    from torch.profiler import profile

    with profile(profile_memory=True) as recorded:
        call()
    events = sorted(recorded.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
