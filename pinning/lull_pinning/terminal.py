"""A picture as text: cores are columns, and their threads are rows."""

from collections.abc import Callable

from lull_pinning.picture import Cell, Picture

_MARGIN = len("  thread 0 ")


def draw(picture: Picture, columns: int, paint: Callable[[str, int], str]) -> str:
    """`paint` gives a text the colour of a task."""
    width = 1 + max(
        len(text)
        for block in picture.blocks
        for core, cells in block.cores.items()
        for text in (str(core), *(cell.label for cell in cells))
    )

    def show(cell: Cell) -> str:
        text = cell.label.rjust(width)
        return paint(text, cell.tasks[0]) if len(cell.tasks) == 1 else text

    per_row = max(1, (columns - _MARGIN) // width)
    lines = [picture.title]
    for block in picture.blocks:
        lines += ["", block.title]
        numbers = list(block.cores)
        for start in range(0, len(numbers), per_row):
            row = numbers[start : start + per_row]
            cores = [block.cores[number] for number in row]
            lines.append("  core".ljust(_MARGIN) + "".join(f"{number:{width}}" for number in row))
            for thread in range(max(map(len, cores))):
                cells = (show(core[thread]) if core[thread:] else " " * width for core in cores)
                lines.append((f"  thread {thread}".ljust(_MARGIN) + "".join(cells)).rstrip())
    return "\n".join([*lines, "", picture.legend])
