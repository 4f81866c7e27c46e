"""Whole models on a GPU: as transformers has them, with Liger's layers, and after `ops.patch`.

    pip install transformers liger-kernel
    python benchmarks/models.py --generate /tmp/fused   # needs opgen, and no GPU
    PYTHONPATH=/tmp/fused/generated python benchmarks/models.py [MODEL]... [--profile] [--json FILE]

Weights are random. Each contender has a process of its own, since Liger changes transformers' classes, and they take
turns. The exit code is 1 if our loss or gradients are further from float32 than rounding explains.
"""

import argparse
import copy
import gc
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import torch

# transformers imports a package called `kernels`, which the script beside this one would hide.
sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != Path(__file__).resolve().parent]

Row = dict[str, Any]

MODELS: dict[str, Row] = {
    "Qwen3-0.6B": {
        "model_type": "qwen3",
        "vocab_size": 151936,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "Llama-3.2-1B": {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 64,
    },
    "Gemma-3-1B": {
        "model_type": "gemma3_text",
        "vocab_size": 262144,
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_hidden_layers": 26,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 256,
        "sliding_window": 512,
    },
}
LEAN = ", no logits"  # with the head's product inside the loss
CONTENDERS = ("eager", "Liger", f"Liger{LEAN}", "opgen", f"opgen{LEAN}")
NORMS = "rms_norm gemma_rms_norm add_rms_norm qk_norm_rotary gemma_qk_norm_rotary"
OPERATORS = f"{NORMS} silu_mul gelu_mul rotary cross_entropy linear_cross_entropy"
TINY = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
# Without a GPU, as under `opgen simulate cuda`, the script only tries itself out on tiny models.
DEVICE = os.environ.get("OPGEN_DEVICE", "cuda")
HAS_GPU = DEVICE == "cuda"
BATCH, CHECKED_BATCH = ((8, 1024), (2, 256)) if HAS_GPU else ((2, 8), (2, 8))
STEPS, ROUNDS, TOKENS_IN_A_ROUND = (7, 8, 8) if HAS_GPU else (1, 1, 1)

_held: Row = {}  # by a contender's process, between the calls that it gets


def build(name: str, **changes: Any) -> Any:
    import transformers

    settings = MODELS[name] | {"tie_word_embeddings": True} | changes | ({} if HAS_GPU else TINY)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = transformers.AutoConfig.for_model(**settings)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def fuse(contender: str, model: Any) -> Any:
    is_lean = contender.endswith(LEAN)
    if contender.startswith("Liger"):
        from liger_kernel import transformers as liger

        apply = getattr(liger, f"apply_liger_kernel_to_{model.config.model_type}")
        names = vars(sys.modules[type(model).__module__])
        classes = {name: value for name, value in names.items() if isinstance(value, type)}
        apply(model=model, cross_entropy=not is_lean, fused_linear_cross_entropy=is_lean)
        names.update(classes)  # so that the next model is built as the others' are
    if contender.startswith("opgen"):
        import ops

        return ops.patch(model, exclude=() if is_lean else ["linear_cross_entropy"])
    return None


def tokens_for(model: Any, shape: tuple[int, int]) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, shape, generator=torch.Generator().manual_seed(0)).to(DEVICE)


def step(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    model.zero_grad()
    loss = model(tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    return loss.detach()


def one_token(model: Any, token: torch.Tensor) -> None:
    with torch.no_grad():
        model(token)


def milliseconds(call: Callable[..., object], *arguments: Any) -> float:
    getattr(torch, DEVICE).synchronize()
    start = time.perf_counter()
    call(*arguments)
    getattr(torch, DEVICE).synchronize()
    return 1e3 * (time.perf_counter() - start)


def release() -> None:
    gc.collect()
    getattr(torch, DEVICE).empty_cache()


def check(name: str, contender: str) -> Row:
    """Two layers of the model against their float32 copy. This compiles the kernels too."""
    torch.set_num_threads(1)
    model = build(name, num_hidden_layers=2)
    exact, tokens = copy.deepcopy(model).float(), tokens_for(model, CHECKED_BATCH)
    loss = step(exact, tokens)
    fuse(contender, model)
    error = abs(step(model, tokens) / loss - 1).item()
    pairs = zip(model.parameters(), exact.parameters(), strict=True)
    worst = max(((ours.grad - theirs.grad).norm() / theirs.grad.norm()).item() for ours, theirs in pairs)
    one_token(model, tokens_for(model, (1, 1)))
    if contender != "eager":
        step(model, tokens_for(model, BATCH))
    del model, exact, pairs
    release()
    return {"loss error": error, "gradient error": worst}


def load(name: str, contender: str) -> Row:
    _held["model"] = model = build(name)
    start = time.perf_counter()
    _held["patch"] = fuse(contender, model)
    return {"patching s": time.perf_counter() - start, "patch": str(_held["patch"] or "")}


def time_steps(profile: bool) -> Row:
    model = _held["model"].train()
    tokens = tokens_for(model, BATCH)
    for _ in range(2):
        loss = step(model, tokens)
    if HAS_GPU:
        torch.cuda.reset_peak_memory_stats()
    row = {"loss": loss.item(), "step ms": median(milliseconds(step, model, tokens) for _ in range(STEPS))}
    row["peak GiB"] = torch.cuda.max_memory_allocated() / 2**30 if HAS_GPU else 0.0
    # As in a loop that never waits for the loss, where the host runs ahead of the GPU.
    row["unwaited ms"] = milliseconds(lambda: [step(model, tokens) for _ in range(STEPS)]) / STEPS
    if profile:
        row["kernels"] = kernels_of(step, model, tokens)
    model.zero_grad()
    release()
    return row


def time_tokens() -> list[float]:
    model = _held["model"].eval()
    token = tokens_for(model, (1, 1))
    return [milliseconds(one_token, model, token) for _ in range(1 + TOKENS_IN_A_ROUND)][1:]


def unload(profile: bool) -> Row:
    model, patch = _held.pop("model"), _held.pop("patch")
    row = {"fallbacks": patch.fallbacks} if patch else {}
    if profile:
        row["functions"] = functions_of(one_token, model, tokens_for(model, (1, 1)))
    return row


def kernels_of(call: Callable[..., object], *arguments: Any) -> str:
    """A kernel that starts early counts its wait for the one before, so the sum overstates the GPU's time."""
    activity = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[activity.CUDA if HAS_GPU else activity.CPU]) as profile:
        milliseconds(call, *arguments)
    events = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)
    lines = [f"{event.self_device_time_total / 1e3:7.2f} ms {event.count:4} {event.key[:90]}" for event in events[:32]]
    return "\n".join([f"{sum(event.self_device_time_total for event in events) / 1e3:7.2f} ms in all", *lines])


def functions_of(call: Callable[..., object], *arguments: Any) -> str:
    import cProfile

    with cProfile.Profile() as profile:
        call(*arguments)
    entries = sorted(profile.getstats(), key=lambda entry: -entry.inlinetime)[:20]
    names = [str(getattr(entry.code, "co_qualname", entry.code))[:70] for entry in entries]
    pairs = zip(entries, names, strict=True)
    return "\n".join(f"{1e3 * entry.inlinetime:7.2f} ms {entry.callcount:4} {name}" for entry, name in pairs)


class Contender:
    def __init__(self, model: str, name: str) -> None:
        self.row: Row = {"model": model, "contender": name}
        self.process = ProcessPoolExecutor(1, get_context("spawn"))
        self.checking = self.process.submit(check, model, name)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """After a failure it is asked nothing more, and the others go on."""
        return None if "failure" in self.row else self.answer(self.process.submit(function, *arguments))

    def answer(self, future: Any) -> Any:
        if error := future.exception():
            self.row["failure"] = f"{error!r}{str(error.__cause__ or '')[-1500:]}"
        return None if error else future.result()


def measure(contenders: list[Contender], profile: bool) -> None:
    for item in contenders:
        item.row |= item.ask(load, item.row["model"], item.row["contender"]) or {}
        item.row |= item.ask(time_steps, profile and item is contenders[-1]) or {}
    rounds = [[item.ask(time_tokens) or [] for item in contenders] for _ in range(ROUNDS)]
    for item, times in zip(contenders, zip(*rounds, strict=True), strict=True):
        if "failure" not in item.row:
            item.row["one token ms"] = median(value for one in times for value in one)
        item.row |= item.ask(unload, profile and item is contenders[-1]) or {}
        item.process.shutdown()


def report(rows: list[Row]) -> None:
    columns = ("step ms", "unwaited ms", "peak GiB", "one token ms", "loss", "loss error", "gradient error")
    print(f"\n{rows[0]['model']:16}", *(f"{name:>14}" for name in columns))
    for row in rows:
        print(f"{row['contender']:16}", *(f"{row.get(name, float('nan')):14.4g}" for name in columns))
    for row in rows:
        for key in ("failure", "patch", "fallbacks", "kernels", "functions"):
            if row.get(key):
                print(f"{row['contender']}, {key}:\n{row[key]}")
    sys.stdout.flush()


def is_right(eager: Row, ours: Row) -> bool:
    if "failure" in eager or "failure" in ours:
        return False
    return ours["loss error"] < 1e-3 and ours["gradient error"] < 1.5 * eager["gradient error"]


def generate(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text("[tool.opgen]\n")
    command = [sys.executable, "-m", "opgen", "add-platform", *OPERATORS.split(), "--platform", "cuda"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}; by default all")
    parser.add_argument("--generate", type=Path, metavar="DIR", help="only make a workspace with the operators")
    parser.add_argument("--profile", action="store_true", help="list the kernels of our step, and a token's functions")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no model is called {unknown.pop()}")
    if options.generate:
        generate(options.generate)
        return 0

    groups = [[Contender(model, name) for name in CONTENDERS] for model in options.models or MODELS]
    print(torch.cuda.get_device_name() if HAS_GPU else DEVICE, end=", ")
    print(*(f"{name} {metadata.version(name)}" for name in ("torch", "triton", "transformers")), sep=", ")
    for item in (item for group in groups for item in group):  # nothing is timed while another compiles
        item.row |= item.answer(item.checking) or {}
    for group in groups:
        measure(group, options.profile and group is groups[0])
        report([item.row for item in group])
        if options.json:
            options.json.write_text(json.dumps([item.row for group in groups for item in group], indent=1))
    return int(not all(is_right(group[0].row, ours.row) for group in groups for ours in group[-2:]))


if __name__ == "__main__":
    sys.exit(main())
