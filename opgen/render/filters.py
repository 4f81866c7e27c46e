"""Filters that keep a user's text as text in each kind of file."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from opgen import naming
from opgen.backends.host import python_tuple

# Fixed ranges, since what `str.isprintable` says changes with Python's version.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]")


def one_line(text: str) -> str:
    return " ".join(_CONTROLS.sub(" ", text).split())


def docstring(text: str) -> str:
    """For the inside of a Python string of any kind."""
    return one_line(text).replace("\\", "\\\\").replace('"', '\\"')


def literal(value: Any) -> str:
    """Python source for plain data, with the double quotes of the code around it."""
    match value:
        case str():
            return json.dumps(value, ensure_ascii=False)
        case float() if math.isinf(value):
            return f'float("{value}")'
        case tuple():
            return python_tuple([literal(item) for item in value])
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    return repr(value)


def markdown(text: str) -> str:
    """For a paragraph or a table cell."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~#$]|(?<=\])\(", r"\\\g<0>", one_line(text))
    return re.sub(r"^(\d*)([-+=]|(?<=\d)[.)])", r"\1\\\2", escaped)


def fenced(text: str) -> str:
    """A block of code whose fence is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def flow_yaml(value: Any) -> str:
    """One line of YAML. It is JSON, except that numbers take the form that PyYAML reads as numbers."""
    match value:
        case float():
            text = repr(value).replace("inf", ".inf").replace("nan", ".nan")
            return text if "." in text else text.replace("e", ".0e")
        case list() | tuple():
            return f"[{', '.join(map(flow_yaml, value))}]"
        case dict():
            return "{" + ", ".join(f"{json.dumps(key)}: {flow_yaml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


FILTERS: dict[str, Callable[..., str]] = {
    "braced": lambda items: "{" + ", ".join(items) + "}",  # a template cannot hold two braces in a row
    "docstring": docstring,
    "fenced": fenced,
    "flow_yaml": flow_yaml,
    "literal": literal,
    "markdown": markdown,
    "prefixed": lambda text, prefix: prefix + text,
    "tuple": python_tuple,
    "camel_case": naming.camel_case,
    "platform_module": naming.platform_module,
    "profile_variable": naming.profile_variable,
    "reference_function": naming.reference_function,
}
