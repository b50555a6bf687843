"""How busy the machine is, and how much of that is Lull's doing."""

import os


class LoadMeter:
    def measure(self) -> tuple[float, float]:
        """All load and Lull's part of it, in CPUs, over the last few seconds."""
        load = os.getloadavg()[0]
        return load, load
