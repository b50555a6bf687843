"""The commands that say which files travel with a job."""

from lull_formats import classad
from lull_formats.submit import values
from lull_formats.submit.commands import Rule, plain
from lull_formats.transfer.plans import remaps_in


def _remaps(text: str) -> str:
    remaps_in(classad.string_in(quoted := values.label(text)))
    return quoted


_ATTRIBUTES = {
    "transfer_input_files": ("TransferInput", values.names),
    "transfer_output_files": ("TransferOutput", values.names),
    "transfer_output_remaps": ("TransferOutputRemaps", _remaps),
    "transfer_executable": ("TransferExecutable", values.flag),
    "transfer_input": ("TransferIn", values.flag),
    "preserve_relative_paths": ("PreserveRelativePaths", values.flag),
}

TRANSFER_RULES: dict[str, Rule] = {
    command: plain(command, *meaning) for command, meaning in _ATTRIBUTES.items()
}
