"""HTCondor's codes for why a job was held, or taken off its machine."""

from enum import IntEnum


class Code(IntEnum):
    """The names are those that HTCondor uses in `NumHoldsByReason` and `NumVacatesByReason`."""

    Unspecified = 0
    UserRequest = 1
    JobPolicy = 3
    FailedToCreateProcess = 6
    UnableToOpenOutput = 7
    UnableToOpenInput = 8
    TransferOutputError = 12
    TransferInputError = 13
    IwdError = 14
    SubmittedOnHold = 15
    MissedDeferredExecutionTime = 20
    UnableToInitUserLog = 22
    FailedToAccessUserAccount = 23
    SystemPolicy = 26
    MaxTransferInputSizeExceeded = 32
    MaxTransferOutputSizeExceeded = 33
    JobOutOfResources = 34
    PreScriptFailed = 43
    PostScriptFailed = 44
    JobDurationExceeded = 46
    JobExecuteExceeded = 47
    CannotSwitchPrimaryGroup = 49
    ReconnectFailed = 1008
    StartdPreemptExpression = 1011
    ScheddVacate = 1022
    JobRemoved = 1023
    ScratchDirError = 1024


HELD_BY_USER = Code.UserRequest.value

# With their subcodes.
OVER_MEMORY = (Code.JobOutOfResources.value, 102)
OVER_DISK = (Code.JobOutOfResources.value, 104)


def name_of(code: int) -> str:
    try:
        return Code(code).name
    except ValueError:
        return f"Code{code}"
