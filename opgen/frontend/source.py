"""A formula's text as a syntax tree, and the way back from a node of it to a character."""

import ast
import warnings
from io import StringIO

from opgen.errors import TextError

LONGEST_FORMULA = 4000
DEEPEST_NESTING = 100
TOO_DEEP = f"the formula nests deeper than the limit of {DEEPEST_NESTING} levels"


class Text:
    def __init__(self, text: str) -> None:
        if len(text) > LONGEST_FORMULA:
            raise TextError(f"the formula has {len(text)} characters; the limit is {LONGEST_FORMULA}")
        self._text = text
        self._source = text.lstrip()
        self.statements = self._parse()
        self.names = {node.id for item in self.statements for node in ast.walk(item) if isinstance(node, ast.Name)}

    def _parse(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Python's advice about code that is never run
                statements = ast.parse(self._source).body
        except SyntaxError as error:
            offset = self._line_start(error.lineno or 1) + max((error.offset or 1) - 1, 0)
            cause = TOO_DEEP if "nested" in error.msg else f"the formula does not parse: {error.msg}"
            raise TextError(cause, offset) from None
        except (RecursionError, MemoryError):
            raise TextError(TOO_DEEP) from None
        except ValueError as error:
            raise TextError(f"the formula does not parse: {error}") from None
        if not statements:
            raise TextError("the formula is empty")
        return statements

    def _line_start(self, line: int) -> int:
        before = StringIO(self._source, newline="").readlines()[: line - 1]
        return len(self._text) - len(self._source) + sum(map(len, before))

    def _offset(self, line: int, column: int) -> int:
        start = self._line_start(line)
        return start + len(self._text[start:].encode()[:column].decode())  # `ast` counts columns in bytes

    def error(self, message: str, node: ast.expr | ast.stmt) -> TextError:
        return TextError(message, self._offset(node.lineno, node.col_offset))

    def quote(self, node: ast.expr | ast.stmt) -> str:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        words = " ".join(self._text[self._offset(node.lineno, node.col_offset) : end].split())
        return words if len(words) <= 60 else f"{words[:57]}..."

    def is_bracketed(self, node: ast.expr) -> bool:
        start = self._offset(node.lineno, node.col_offset)
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self._text[:start].rstrip().endswith("(") and self._text[end:].lstrip().startswith(")")
