"""The Python files in `specs/<op>/`, which opgen parses and copies, and never runs."""

import ast
import warnings

from opgen.errors import FileError


def parse_python(name: str, text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gives them when it imports the file
            return ast.parse(text)
    except SyntaxError as error:
        raise FileError(f"this does not parse: {error.msg}", name, error.lineno or 1, error.offset or 1) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise FileError(f"this does not parse: {error}", name) from None


def error_at(name: str, node: ast.stmt, message: str) -> FileError:
    return FileError(message, name, node.lineno, node.col_offset + 1)
