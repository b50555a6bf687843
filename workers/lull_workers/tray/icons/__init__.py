"""A picture for each state, with the colours and signs of the pool's pages.

Not every tray reads SVG, so `make icons` turns each into a PNG.
"""

from pathlib import Path

from lull_workers.tray.view import State

FOLDER = Path(__file__).parent


def file_of(state: State) -> Path:
    # With a dash in the name, an icon theme would fall back to "lull", which is the logo.
    return FOLDER / f"lull_{state}.png"
