"""How to start a job, as its ad says."""

import os
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from lull_formats import classad, paths, words
from lull_formats.classad import Ad, lookup_string
from lull_formats.paths import NOWHERE
from lull_formats.submit.isolation import NONE, Isolation, isolation_of
from lull_formats.transfer import urls
from lull_formats.transfer.plans import STDERR, STDOUT


def argv_of(job: Ad) -> list[str]:
    """The arguments, without the program."""
    if "arguments" in job:
        return words.split_new(lookup_string("arguments", job))
    return words.split_old(lookup_string("args", job))


def _from_remote_folder(job: Ad) -> str:
    """The program. If its path is relative, it was not sent, and lies where the job works."""
    return paths.resolved(lookup_string("remoteiwd", job), lookup_string("cmd", job))


class Launch(Struct, frozen=True):
    argv: list[str]
    folder: str
    stdin: str
    stdout: str
    stderr: str
    mailed: bool = False  # the end of stderr is wanted for a mail
    remote_folder: str = ""  # where it works in place of `folder`, which still has its streams
    isolation: Isolation = NONE

    @property
    def working_folder(self) -> str:
        return os.path.join(self.folder, self.remote_folder) if self.remote_folder else self.folder

    @classmethod
    def of(cls, job: Ad) -> Self:
        folder = lookup_string("iwd", job, "/")
        program, stdin, stdout, stderr = (
            paths.resolved(folder, lookup_string(name, job)) for name in ("cmd", "in", "out", "err")
        )
        mailed = isinstance(code := classad.lookup("jobnotification", job), int) and code > 0
        if remote := lookup_string("remoteiwd", job):
            program = paths.resolved(folder, _from_remote_folder(job))
        argv = [program, *argv_of(job)]
        return cls(argv, folder, stdin, stdout, stderr, mailed, remote, isolation_of(job))

    @classmethod
    def in_sandbox(cls, job: Ad) -> Self:
        """The launch with its paths relative to the job's own folder, which `moved_to` names."""

        def arrived(name: str, switch: str) -> str:
            path = lookup_string(name, job) or NOWHERE
            if urls.scheme_of(path):
                return urls.name_of(path)
            stays = path == NOWHERE or classad.lookup(switch, job) is False
            return path if stays else paths.name_of(paths.resolved(at_home.folder, path))

        def written(name: str, at_home: str) -> str:
            stays = classad.lookup(f"transfer{name}", job) is False
            return (lookup_string(name, job) or NOWHERE) if stays else places[at_home]

        at_home = cls.of(job)
        is_one_file = paths.are_alike(at_home.stdout, at_home.stderr)
        places = {at_home.stderr: STDOUT if is_one_file else STDERR, at_home.stdout: STDOUT}
        places[NOWHERE] = NOWHERE
        program = arrived("cmd", "transferexecutable")
        if at_home.remote_folder and classad.lookup("transferexecutable", job) is False:
            program = _from_remote_folder(job)
        return replace(
            at_home,
            argv=[program, *at_home.argv[1:]],
            stdin=arrived("in", "transferin"),
            stdout=written("out", at_home.stdout),
            stderr=written("err", at_home.stderr),
        )

    def moved_to(self, folder: str) -> Self:
        program, stdin, stdout, stderr = (
            os.devnull if path == NOWHERE else os.path.join(folder, path)
            for path in (self.argv[0], self.stdin, self.stdout, self.stderr)
        )
        moved = {"folder": folder, "stdin": stdin, "stdout": stdout, "stderr": stderr}
        return replace(self, argv=[program, *self.argv[1:]], **moved)
