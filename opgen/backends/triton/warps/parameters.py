"""What the kernels of one launch are passed, where they may walk the outer axes in any order."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from opgen.backends.triton.parameters import Parameters, TensorParameter, words_in
from opgen.ir.index import ZERO, Derived, Index, Loaded, Symbol, divisions_in, flat_position
from opgen.ir.node import Buffer, Labels, Node
from opgen.ir.program import Store
from opgen.naming import words
from opgen.schedule.nests import Nest

_DIGITS = "0123456789"


class WarpParameters(Parameters):
    WORDS = Parameters.WORDS | words("""
        at combiners functions in_rows layout part_count partials partials_pointer partials_strides parts shape
        write_turns
    """)

    def __init__(self, nest: Nest, labels: Labels, sums: Sequence[Store]) -> None:
        super().__init__(nest, labels, sums)
        self.flags = {store.buffer: self.flags.get(store.buffer) or self.flag(store) for store in sums}
        self.positions = {axis: self.scope.claim(f"{self.rows[axis]}_steps") for axis in nest.outer}
        lanes = self.names_in(nest.lanes)
        # Where a lane runs over several dimensions, a call's strides tell which of those can break a load.
        is_joined = any("j" in tensor.walk for tensor in self.tensors.values())
        self.vectors = dict.fromkeys(() if is_joined else lanes, "")
        for _, step in filter(None, (self.repeated(node) for node in nest.nodes if node.is_load)):
            self.vectors[self._factors(step)[-1]] = ""
        self.counts = set(self.names_in(nest.outer)) - set(lanes)

    def repeated(self, place: Node) -> tuple[Index, Index] | None:
        """If a load's last position is the lane over a step, and no other has the lane: the rest of it, and that."""
        if len(self.lanes) != 1 or not self.nest.binders or self._serial or "j" in self.reads[place.detail.key].walk:
            return None
        (lane,), (*others, last) = self.lanes, place.positions or [ZERO]
        for atom in (atom for atom in last.atoms if isinstance(atom, Derived) and atom.operation == "//"):
            is_plain = atom.left.atom == lane and bool(self._factors(atom.right))
            is_whole = is_plain and lane.size // atom.right * atom.right == lane.size
            if is_whole and not any(lane in at.axes for at in (*others, last - atom)):
                return last - atom, atom.right
        return None

    def _factors(self, size: Index) -> list[str]:
        """The keys in `sizes` that divide it, so that a run which divides one of those divides it too."""
        terms = self.with_quotients(size).terms
        return [atom.name for atom in terms[0][0] if isinstance(atom, Symbol)] if len(terms) == 1 else []

    def _joined_dimensions(self, buffer: Buffer) -> int:
        """How many of its last dimensions are walked as one, because that saves the most divisions."""
        places = [node.positions for node in self._places[buffer.key]]

        def divisions(count: int) -> int:
            joined = [(*at[:-count], flat_position(at[-count:], buffer.sizes[-count:])) for at in places]
            return sum(divisions_in(at) for positions in joined for at in positions)

        is_loaded = any(isinstance(atom, Loaded) for positions in places for at in positions for atom in at.atoms)
        if is_loaded or not any(divisions_in(at) for positions in places for at in positions):
            return 1
        count = min(range(1, len(buffer.sizes) + 1), key=divisions)
        return count if any(at.axes & set(self.lanes) for positions in places for at in positions[-count:]) else 1

    def _tensor(self, buffer: Buffer) -> TensorParameter:
        """The letters are those of the runtime's `Walk`."""
        stem, walk, strides = buffer.word, "", list[str]()
        joined = self._joined_dimensions(buffer) - 1
        outline = TensorParameter(buffer, stem, "", "j" * joined, ())
        dimensions = list(zip(*(outline.joined(node.positions) for node in self._places[buffer.key]), strict=True))
        for place, positions in enumerate(dimensions):
            is_unit = buffer.is_dense and all(size.constant == 1 for size in buffer.sizes[place + 1 :])
            letter = "j" if 0 < len(dimensions) - 1 - place <= joined else self._letter(positions, is_unit)
            walk += letter
            word = "column" if letter == "C" and place == len(dimensions) - 1 else "outer"
            strides.append(self.scope.claim(f"{stem}_{word}_stride") if letter in "Cb" else "")
        along = [positions for positions, letter in zip(dimensions, walk, strict=True) if letter in "Cb"]
        has_rows = any(letter in _DIGITS for letter in walk)
        is_plain = len(along) == 1 and all(at.axes <= set(self.lanes) and (at.axes or has_rows) for at in along[0])
        if is_plain and not buffer.is_dense and not self._is_written(buffer) and not self._serial:
            walk = walk.replace("C", "c")
        rows = has_rows or "c" in walk
        is_summed = any(store.buffer == buffer for store in self.sums)
        tensor = TensorParameter(buffer, stem, self.scope.claim(f"{stem}_pointer"), walk, tuple(strides))
        return replace(tensor, steps=self.scope.claim(f"{stem}_strides")) if rows or is_summed else tensor

    @property
    def _serial(self) -> bool:
        return any(map(self.nest.is_serial, self.nest.nodes))

    def _is_written(self, buffer: Buffer) -> bool:
        return any(store.buffer.key == buffer.key for store in self.nest.stores)

    def _letter(self, positions: Sequence[Index], is_unit: bool) -> str:
        outer = self.nest.outer[: len(_DIGITS)]
        if all(at.constant == 0 for at in positions):
            return "-"
        if len(set(positions)) == 1 and positions[0].atom in outer:
            return _DIGITS[self.nest.outer.index(positions[0].atom)]
        if any(at.axes & set(self.lanes) for at in positions):
            return "u" if is_unit else "C"
        return "b"

    def keep_used(self, bodies: Iterable[Sequence[str]]) -> None:
        used, vectors = words_in(line for body in bodies for line in body), self.vectors
        super().keep_used(bodies)
        self.vectors = vectors
        self.positions = {axis: name for axis, name in self.positions.items() if name in used}

    def _sizes(self) -> list[str]:
        return ["layout.follow(OVERLAPS)", *(f"{name} = layout.number({name})" for name in self.sizes.values())]

    def signature(self, body: Sequence[str]) -> list[list[str]]:
        used, tensors = words_in(body), self.tensors.values()
        pointers = [*(tensor.pointer for tensor in tensors), *["partials_pointer"] * ("partials_pointer" in used)]
        pointers += [*["fault_pointer"] * self.checks, *self.numbers.values()]
        strides = [name for tensor in tensors for name in (tensor.steps, *tensor.strides) if name]
        counts = [
            "turns",
            *(lane.turns for lane in self.lanes.values()),
            "write_turns",
            "part_count",
            "partials_strides",
        ]
        sizes = [*self.positions.values(), "shape", *self.sizes.values(), *(name for name in counts if name in used)]
        return [pointers, strides, sizes, *self._constants(used)]
