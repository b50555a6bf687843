"""Pulls, builds and packs a cluster's images and environments, and sends them to the server.

All of it runs on the submit machine, as the user.
"""

from lull.submit.software.staging import Known, staged

__all__ = ["Known", "staged"]
