"""What a plan says of a launch that is no product's: a nest with its kernels, a sort or a scatter."""

from collections.abc import Sequence
from json import dumps

from opgen.backends.host import indented, python_tuple, size_text, wrapped
from opgen.backends.triton.dialect import skips
from opgen.backends.triton.draft import Draft, Facts
from opgen.backends.triton.kernel import KernelWriter
from opgen.backends.triton.parameters import Parameters
from opgen.backends.triton.warps.kernel import WarpKernelWriter
from opgen.backends.triton.warps.parameters import WarpParameters
from opgen.ir.dtypes import INT64
from opgen.ir.index import index
from opgen.ir.node import Labels
from opgen.ir.program import Scatter, Sort
from opgen.schedule.choice import Choice, choose
from opgen.schedule.launches import Scheduler
from opgen.schedule.nests import Launch, Nest, is_summed

# Roughly the instructions of an operation, unless that is one.
_WORK = {"index": 0, "exp": 3, "divide": 5, "sqrt": 5, "sigmoid": 7, "tanh": 12, "erf": 15}
_WORK |= {"sin": 16, "cos": 16, "log": 20}


def launch_lines(draft: Draft, scheduler: Scheduler, launch: Launch, suffix: str, is_long: bool = False) -> list[str]:
    """`suffix` ends the names of its kernels. With `is_long`, no row fits a tile."""
    if isinstance(launch, Sort):
        operands = [draft.slot(launch.buffer), draft.slot(launch.keys), f"descending={launch.descending}"]
        return draft.after_host([f"plan.sort({', '.join(operands)})"])
    if isinstance(launch, Scatter):
        draft.facts |= Facts(live_values=5)  # the sums, the rows, and the bounds of each row's keys
        operands = [*map(draft.slot, (launch.buffer, *launch.reads)), draft.number(launch.averages, "averages")]
        operands += [f"rank={launch.rank}", f"accumulates={launch.accumulates}"]
        return draft.after_host(wrapped("plan.scatter(", operands, ")"))
    assert isinstance(launch, Nest)
    return _nest_lines(draft, scheduler, launch, suffix, is_long)


def _nest_lines(draft: Draft, scheduler: Scheduler, nest: Nest, suffix: str, is_long: bool) -> list[str]:
    dialect, labels = draft.dialect, scheduler.labels
    by_thread, sums = dialect.deals_by_thread(nest), scheduler.summable(nest)
    choice = choose(nest, by_thread, dialect.walks_freely, not dialect.avoids_masked_sums, is_long, sums, labels)
    kernels, parameters = _kernels(draft, nest, choice, labels, suffix)
    sizes = [python_tuple(size_text(axis.size) for axis in axes) for axes in (nest.outer, nest.lanes)]
    walks = [
        "{" + ", ".join(f'{draft.slot(item.buffer)}: "{item.walk}"' for item in side.values()) + "}"
        for side in (parameters.reads, parameters.writes)
    ]
    rest = draft.last_arguments(parameters)
    lines = draft.after_host(kernels)
    if not choice.is_split_if_long:
        return [*lines, *wrapped("plan.launch(", ["kernels", *sizes, *walks, *rest], ")")]
    parts, apart = scheduler.in_two(nest), list[str]()
    with draft.branch():
        for place, part in enumerate(parts):
            apart += launch_lines(draft, scheduler, part, suffix + _part_name(parts, place), is_long=True)
    return [
        *lines,
        *wrapped("tensors = (", [*sizes, *walks], ")"),
        "if plan.fits(kernels, *tensors):",
        *indented(wrapped("plan.launch(", ["kernels", "*tensors", *rest], ")")),
        "else:  # a long row's values are kept, so that the programs which sum can share a column instead",
        *indented(apart),
    ]


def _kernels(draft: Draft, nest: Nest, choice: Choice, labels: Labels, suffix: str) -> tuple[list[str], Parameters]:
    """The statement that names a kernel for each schedule, and what they all take."""
    dialect, writers = draft.dialect, list[KernelWriter]()
    if dialect.walks_freely:
        parameters: Parameters = (own := WarpParameters(nest, labels, choice.sums))
        writers += (WarpKernelWriter(tiled, own, labels, dialect) for tiled in choice.schedules)
    else:
        parameters = Parameters(nest, labels, choice.sums)
        writers += (KernelWriter(tiled, parameters, labels, dialect) for tiled in choice.schedules)
    bodies = [writer.lines() for writer in writers]
    parameters.keep_used(bodies)
    names = {
        tiled.schedule: draft.kernel(tiled, labels, parameters, body, suffix)
        for tiled, body in zip(choice.schedules, bodies, strict=True)
    }
    in_lanes = (node for node in nest.nodes if node.axes & set(nest.lanes))
    is_wide = any(node.dtype is INT64 and node.operation != "index" for node in in_lanes)
    draft.facts |= Facts(choice.live_values, 0, choice.passes, parameters.checks, is_wide)
    settings = names | _settings(choice, parameters, writers[-1], draft.rounds_products)
    kind = "WarpKernels" if dialect.walks_freely else "Kernels"
    return wrapped(f"kernels = {kind}(", [f"{key}={value}" for key, value in settings.items()], ")"), parameters


def _settings(choice: Choice, parameters: Parameters, last: KernelWriter, rounds_products: bool) -> dict[str, str]:
    """What the runtime's `Kernels` is told, beside the kernels. `last` has written the looped one, if there is one."""
    nest, writes = parameters.nest, [tensor.buffer for tensor in parameters.writes.values()]
    whole = last.tiled.whole_lanes if last.tiled.schedule == "looped" else ()
    settings: dict[str, object] = {
        "sizes": list(parameters.sizes),
        "vectors": list(parameters.vectors),
        "whole_lanes": list(map(nest.lanes.index, whole)),
        "gathers": any(node.is_gathered for node in nest.nodes),
        "skips": any(skips(place, nest.lanes) for place in nest.places),
        "checks": parameters.checks,
    }
    if isinstance(last, WarpKernelWriter):
        in_lanes, own = [node for node in nest.nodes if node.axes & set(nest.lanes)], last.parameters
        loads = list(map([node.detail.key for node in in_lanes if node.is_load].count, own.reads))
        settings |= {
            "counts": [name for name in own.sizes if name in own.counts],
            "positions": list(map(nest.outer.index, own.positions)),
            "always_summed": [writes.index(store.buffer) for store in own.sums if is_summed(store)],
            "reductions": len(nest.binders),
            "live_values": choice.live_values,
            "work": sum(_WORK.get(node.operation, 1) for node in in_lanes),
            "loads": loads if max(loads, default=0) > 1 else [],
            "passes": last.may_split and last.reductions.passes,
            "partials": last.may_split and last.reductions.partials,
            "writes_rows": last.tiled.writes_rows,
            "rounds_products": rounds_products,
            "by_thread": last.by_thread,
            "holds_runs": last.accesses.holds_runs,
            "ranks": any(node.operation == "top" for node in nest.nodes),
        }
    texts = {key: dumps(value) if isinstance(value, list) else repr(value) for key, value in settings.items() if value}
    summed = [store for store in nest.stores if store in parameters.sums or is_summed(store)]
    flags = [f"{writes.index(store.buffer)}: {dumps(parameters.flags.get(store.buffer, ''))}" for store in summed]
    named = {*parameters.sizes, *parameters.vectors}
    quotients = [f'"{name}": {size_text(index(atom))}' for atom, name in parameters.quotients.items() if name in named]
    mappings = {"quotients": quotients, "sums": flags}
    return texts | {key: "{" + ", ".join(items) + "}" for key, items in mappings.items() if items}


def _part_name(parts: Sequence[Launch], place: int) -> str:
    kinds = ["_rows" if isinstance(part, Nest) and part.binders else "_columns" for part in parts]
    return f"{kinds[place]}_{place + 1}" if kinds.count(kinds[place]) > 1 else kinds[place]
