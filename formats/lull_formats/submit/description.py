"""A submit description, and the clusters that it stands for."""

from collections.abc import Iterable

from lull_formats.submit import collisions
from lull_formats.submit.command_checker import CommandChecker
from lull_formats.submit.reader import Reader, Source, Submission
from lull_formats.submit.rerun_reader import RerunReader


class Description(Source):
    def expand(self, cluster: int) -> Submission:
        reader = RerunReader if self.options.repeated else Reader
        return reader(self, cluster, splits=self.part is not None).read()[-1]

    def clusters(self) -> list[tuple["Description", Submission]]:
        """The file's clusters, numbered from 1. The first has all the warnings.

        As in condor_submit, a new cluster begins wherever `executable` has changed.
        """
        parts = Reader(self, 1, splits=True).read()
        if len(parts) == 1:
            return [(self, parts[0])]
        streams = _streams(parts)
        if len(distinct := set(streams)) < len(streams):
            whole = self.expand(1)
            if len(distinct) < len(set(_streams([whole]))):
                kept = "the jobs stay in one cluster. With one for each executable, as in HTCondor,"
                whole.warnings.append(f"{self.file}: {kept} they would write to the same files.")
                return [(self, whole)]
        return [(self._replace(part=index), part) for index, part in enumerate(parts)]

    def check_commands(self) -> None:
        """Refuses unsupported and misspelt commands. Other errors may be fixed before the run."""
        CommandChecker(self, 1, splits=False).check()


def _streams(parts: Iterable[Submission]) -> list[str]:
    return [
        path
        for part in parts
        for command in ("output", "error")
        for path in collisions.written_files(part.ads, command)
    ]
