"""Golden data: each case's inputs and expected results, made on the CPU and shared by every platform."""

import fcntl
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch

from ..operator import Operator
from .cases import InputsSpec
from .compare import ensure
from .expected import Expected, Oracle
from .holding import is_formula
from .selection import selected
from .subject import Report, Subject

_VERDICTS = {
    "bitwise": "bit-exact",
    "metadata": "have the right shape, dtype and strides",
    "alias": "share their argument's memory",
    "statistical": "draw fair masks and apply them",
}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _origin(operator: Operator, spec: Path) -> str:
    """All that the data depends on. When it changes, the cache is stale."""
    sources = [
        spec,
        operator.folder / "reference.py",
        *(Path(__file__).with_name(name) for name in ("cases.py", "layouts.py", "expected.py", "holding.py")),
    ]
    return _digest(b"".join(path.read_bytes() for path in sources) + torch.__version__.encode())


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _read_index(folder: Path) -> tuple[str | None, dict[str, str]]:
    """The data's origin, and each file's digest. A damaged index lists nothing."""
    try:
        index = json.loads((folder / "index.json").read_bytes())
        digests = {item["file"]: item["sha256_16"] for item in index["files"]}
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None, {}
    return index.get("origin"), digests


def generate(operator: Operator, folder: Path, spec: Path, only_if_stale: bool = False) -> int:
    """Write `data/<case>.pt` and `index.json` into `folder`, and return the number of cases."""
    inputs, origin = InputsSpec.read(spec), _origin(operator, spec)
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        earlier_origin, earlier = _read_index(folder)
        # `torch.save` writes a zip file, which is none once it is cut short.
        if only_if_stale and earlier_origin == origin and all(is_zipfile(folder / name) for name in earlier):
            return len(inputs.cases)
        (folder / "index.json").unlink(missing_ok=True)
        (folder / "data").mkdir(exist_ok=True)
        for name in earlier:
            (folder / "data" / Path(name).name).unlink(missing_ok=True)
        files, oracle = [], Oracle(operator.reference, inputs.rule, operator.written, is_formula=is_formula(operator))
        for case in inputs.cases:
            values, content = case.values(), io.BytesIO()
            expected = [item.stored() for item in oracle.results(case, values)]
            stored = [value if isinstance(value, torch.Tensor) else None for value in values]
            torch.save({"case": case.id, "dtype": str(case.dtype), "inputs": stored, "expected": expected}, content)
            (folder / "data" / f"{case.id}.pt").write_bytes(content.getvalue())
            files.append({"file": f"data/{case.id}.pt", "sha256_16": _digest(content.getvalue())})
        index = {"op": operator.name, "device": "cpu", "origin": origin, "files": files}
        (folder / "data" / "index.partial").write_text(json.dumps(index, indent=1), "utf-8")
        (folder / "data" / "index.partial").replace(folder / "index.json")
    return len(files)


def own_data(operator: Operator) -> Path:
    """The operator's own cache, brought up to date."""
    folder = operator.folder / "goldendata"
    generate(operator, folder, folder / "inputs_spec.yaml", only_if_stale=True)
    return folder


def check_golden(subject: Subject, function: Callable[..., Any] | None = None, folder: Path | None = None) -> Report:
    """Hold `function`, by default the operator's own, to the data in `folder`, by default its own cache."""
    cases = selected(subject.cases)
    folder = folder or own_data(subject.operator)
    digests = _read_index(folder)[1]
    cure = "run script/gen_golden.py to make it again"
    error = 0.0
    for case in cases:
        name = f"data/{case.id}.pt"
        ensure(name in digests, f"the golden data in {folder} lacks {case.id}; {cure}")
        content = (folder / name).read_bytes()
        ensure(_digest(content) == digests[name], f"{name} has changed since it was made; {cure}")
        stored = torch.load(io.BytesIO(content), weights_only=True)
        drawn = case.values()
        values = tuple(own if tensor is None else tensor for tensor, own in zip(stored["inputs"], drawn, strict=True))
        arguments = case.placed(values, subject.device)
        expected = subject.oracle.with_variants([Expected(**item) for item in stored["expected"]], drawn)
        try:
            results = (function or subject.direct)(*arguments)
            error = max(error, subject.check_results(case.id, results, expected, arguments=arguments))
        except (AssertionError, RuntimeError):
            if function or not subject.leaves_to_native(case):
                raise
    count, unlisted = len(cases), len(subject.inputs.cases) - len(subject.cases)
    rest = f"; {unlisted} more have dtypes that it does not list" if unlisted else ""
    verdict = _VERDICTS.get(subject.inputs.rule, f"pass, largest error {error:.2g}")
    return subject.report(f"{count} cases {verdict}{rest}", cases=count, error=error)
