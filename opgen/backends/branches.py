"""The Python that picks a call's variant."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from opgen.backends.host import indented
from opgen.frontend.formula import WHOLE, Formula

Choices = Mapping[str, bool]


def branches(
    formula: Formula, names: Mapping[str, str], bodies: Sequence[Sequence[str]], returns: bool = False
) -> list[str]:
    """The lines of each variant, under the test for it. With `returns`, each body ends the function."""
    sharing = defaultdict[tuple[str, ...], list[Choices]](list)
    for variant, body in zip(formula.variants, bodies, strict=True):
        sharing[tuple(body)].append(variant.choices)
    lines = list[str]()
    for body, cases in sharing.items():
        tests = [" and ".join(choice_test(names, *choice) for choice in case.items()) for case in _merged(cases)]
        if tests == [""]:
            return list(body)
        keyword = "elif" if lines and not returns else "if"
        either = " or ".join(f"({test})" for test in tests) if len(tests) > 1 else tests[0]
        lines += [f"{keyword} {either}:", *indented(body)]
    return lines


def _merged(cases: Sequence[Choices]) -> Sequence[Choices]:
    """Two that differ in only one choice need no test of that."""
    for first, second in combinations(cases, 2):
        shared = {name: choice for name, choice in first.items() if second.get(name) == choice}
        if first.keys() == second.keys() and len(shared) == len(first) - 1:
            return _merged([shared if case is first else case for case in cases if case is not second])
    return cases


def choice_test(names: Mapping[str, str], name: str, is_true: bool) -> str:
    if name.endswith("?"):
        return f"{names[name[:-1]]} is {'not None' if is_true else 'None'}"
    if name == WHOLE:
        return "usage.is_whole" if is_true else "not usage.is_whole"
    if name.endswith("#"):
        return f'"{name[:-1]}" {"in" if is_true else "not in"} usage.numbers'
    name, _, constant = name.partition(" == ")
    if constant:
        symbols = ("is not", "is") if constant in ("None", "True", "False") else ("!=", "==")
        return f"{names[name]} {symbols[is_true]} {constant}"
    return names[name] if is_true else f"not {names[name]}"
