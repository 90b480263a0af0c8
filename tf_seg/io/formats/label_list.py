"""Writes labels without their points."""

from pathlib import Path

from tf_seg.io.formats.text.rows import Dialect, write_rows
from tf_seg.io.reader import CHUNK_SIZE
from tf_seg.io.writer import Output


class LabelListWriter:
    """One class code a line, and nothing else."""

    def __init__(self, output: Output) -> None:
        self.output = output
        if output.label is None:
            raise output.refuse("there are no labels", "Write another type")
        if extra := [name for name in output.added if name != output.label]:
            raise output.refuse(f"a list of labels has no room for {extra[0]}", "Write another type")

    def write(self, path: Path) -> None:
        output = self.output
        if output.reader.count is None:
            output.check_count(sum(len(table["x"]) for table in output.reader.tables()))
        with path.open("wb") as file:
            for start in range(0, output.count, CHUNK_SIZE):
                write_rows(file, list(output.changes(start, min(CHUNK_SIZE, output.count - start)).values()), Dialect())
