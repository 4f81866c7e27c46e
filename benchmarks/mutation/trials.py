"""One operator's mutants on one stand-in. `score.py` runs this under `opgen simulate`, and reads its lines of JSON."""

import importlib
import json
import os
import pickle
import random
import resource
import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import torch
from mutants import mutants_of

CALLS = 80
MOST_STEPS = 1200  # lines of Triton that one of them may run; planning takes more, and no time
ORACLE_SECONDS, VERIFY_SECONDS = 4, 60  # of the processor's time
MOST_MEMORY = 12 << 30
SLOW = "too slow"


def forked(seconds, function, *arguments):
    """What the function returns, or the words for how it ended. Each fork imports the operator afresh."""
    with tempfile.TemporaryFile() as answer:
        if not (child := os.fork()):
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
            resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            try:
                result = function(*arguments)
            except Exception as error:
                result = f"{type(error).__name__}: {error}"
            answer.write(pickle.dumps(result))
            answer.flush()
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        return pickle.load(answer) if code == 0 else SLOW if code in (-24, -9) else f"it died with {code}"


class Trials:
    def __init__(self, output, name, platform):
        self.output, self.folder, self.platform = output, output / "ops" / name, platform
        self.mutable = str(self.folder / "kernel"), str(output / "opgen_runtime/launch")

    def subject(self):
        return importlib.import_module("opgen_runtime.checks.subject").Subject.at(self.folder, self.platform)

    def record(self, seed):
        """The oracle's calls, each with what the unchanged kernel gives, and the lines that it runs."""
        subject, records, lines, steps = self.subject(), [], set(), 0

        def trace(frame, event, _):
            nonlocal steps
            if frame.f_code.co_filename.startswith(self.mutable):
                lines.add((frame.f_code.co_filename, frame.f_lineno))
                steps += "tl" in frame.f_code.co_names
                if steps > MOST_STEPS:
                    raise TimeoutError
                return trace

        for call in oracle.calls_of(self.folder, subject.backend.TARGET.dtypes, seed):
            lines.clear()
            steps = 0
            sys.settrace(trace)
            with suppress(Exception):
                if outputs := call.run(subject.backend, subject.device, subject.operator.written):
                    records.append((call, outputs, set(lines)))
            sys.settrace(None)
            if len(records) == CALLS:
                return records

    def change(self, records):
        subject = self.subject()
        for call, outputs, _ in records:
            ours = call.run(subject.backend, subject.device, subject.operator.written)
            if words := oracle.difference(ours, outputs, subject.operator.recipe.is_random):
                return f"{words}, in call {call.seed}"
        return ""

    def verify(self):
        """The checks of `opgen verify` that run the kernel. The first failure raises."""
        for level in ("kernel_level", "op_level", "framework_level"):
            importlib.import_module("opgen_runtime.loading").module_at(self.folder, f"test.{level}").run(self.platform)
        importlib.import_module("opgen_runtime.checks.golden").check_golden(self.subject())
        return ""

    def run(self, seed, count, only):
        records = forked(300, self.record, seed)
        assert isinstance(records, list), records
        assert not (words := forked(300, self.change, records)), f"the unchanged kernel differs from itself: {words}"
        reached = set().union(*(lines for _, _, lines in records))
        assert reached, f"{self.folder.name} runs no Triton kernel on {self.platform}"
        for number, (path, mutant) in enumerate(drawn(reached, random.Random(seed), count)):
            if only and number not in only:
                continue
            source, start = path.read_text(), sum(os.times()[2:4])
            path.write_text(mutant.applied_to(source))
            reaching = [record for record in records if (str(path), mutant.node.lineno) in record[2]]
            change = forked(ORACLE_SECONDS, self.change, reaching)
            failure = forked(VERIFY_SECONDS, self.verify) if change not in ("", SLOW) else None
            path.write_text(source)
            verdict = {"": "same", SLOW: "slow"}.get(change) or ("survived" if failure in ("", SLOW) else "caught")
            place = f"{path.relative_to(self.output)}:{mutant.node.lineno}"
            facts = {"number": number, "kind": mutant.kind, "place": place, "mutant": str(mutant), "verdict": verdict}
            yield facts | {"change": change, "failure": failure, "seconds": round(sum(os.times()[2:4]) - start, 2)}


def drawn(reached, dice, count):
    """The kinds take turns, since arithmetic and constants would crowd out the rest. A line must have been run."""
    by_kind = defaultdict(list)
    for file in sorted({file for file, _ in reached}, key=lambda file: Path(file).parts[-3:]):
        for mutant in mutants_of(Path(file).read_text()):
            if (file, mutant.node.lineno) in reached:
                by_kind[mutant.kind].append((Path(file), mutant))
    queues = [dice.sample(items, len(items)) for _, items in sorted(by_kind.items())]
    return [queue[turn] for turn in range(count) for queue in queues if turn < len(queue)][:count]


if __name__ == "__main__":
    source, name, platform, seed, count, *only = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch).resolve()
        for part in ("opgen_runtime", f"ops/{name}"):
            shutil.copytree(Path(source, part), output / part, ignore=shutil.ignore_patterns("__pycache__", "data"))
        sys.path.insert(0, str(output))
        sys.dont_write_bytecode = True
        torch.set_num_threads(1)
        import oracle

        for module in ("torch._dynamo", "opgen_runtime.checks.kernel_level", "opgen_runtime.checks.scripts"):
            importlib.import_module(module)  # once, instead of in each fork
        for result in Trials(output, name, platform).run(int(seed), int(count), set(map(int, only))):
            print(json.dumps(result), flush=True)
