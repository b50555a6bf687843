"""DAGMan's keywords: those that Lull reads, those that it passes over, and those it refuses."""

from lull_formats.errors import InputError, did_you_mean, excerpt

SYNOPSES = {
    "JOB": "JOB NAME FILE [DIR FOLDER] [NOOP] [DONE]",
    "FINAL": "FINAL NAME FILE [DIR FOLDER] [NOOP]",
    "SERVICE": "SERVICE NAME FILE [DIR FOLDER] [NOOP]",
    "SUBDAG": "SUBDAG EXTERNAL NAME FILE [DIR FOLDER] [NOOP] [DONE]",
    "SUBMIT-DESCRIPTION": "SUBMIT-DESCRIPTION NAME {, and end the commands with a line }",
    "PARENT": "PARENT NAME... CHILD NAME...",
    "SCRIPT": "SCRIPT PRE|POST NAME PROGRAM [ARGUMENT]...",
    "VARS": 'VARS NAME [PREPEND|APPEND] variable="value"...',
    "RETRY": "RETRY NAME TIMES [UNLESS-EXIT CODE]",
    "ABORT-DAG-ON": "ABORT-DAG-ON NAME CODE [RETURN CODE]",
    "PRIORITY": "PRIORITY NAME NUMBER",
    "PRE-SKIP": "PRE_SKIP NAME CODE",
    "DONE": "DONE NAME",
    "CATEGORY": "CATEGORY NAME CATEGORY",
    "MAXJOBS": "MAXJOBS CATEGORY NUMBER",
    "CONFIG": "CONFIG FILE",
    "ENV": "ENV GET NAME..., or ENV SET NAME=value;NAME=value",
    "INCLUDE": "INCLUDE FILE",
    "SPLICE": "SPLICE NAME FILE [DIR FOLDER]",
}
# These change nothing about what runs.
IGNORED = {
    "DOT": "the status page draws the graph",
    "NODE-STATUS-FILE": "'lull why' and the status page show the nodes",
    "JOBSTATE-LOG": "'lull events' shows what happens",
}
_REFUSED = {
    "SET-JOB-ATTR": "Take it out, and use 'lull edit' on the workflow's job.",
    "PROVISIONER": "Make it a parent of the first nodes.",
    "SAVE-POINT-FILE": "Take it out. A rescue file is written after a failure or a removal.",
    "CONNECT": "Join the splices with PARENT and CHILD.",
    "PIN-IN": "Join the splices with PARENT and CHILD.",
    "PIN-OUT": "Join the splices with PARENT and CHILD.",
    "REJECT": "This file is marked as not to be run.",
    "SCRIPT HOLD": "Use notification or periodic_release in the submit file.",
    "SCRIPT DEFER": "Let the script wait by itself, or use RETRY.",
    "SCRIPT DEBUG": "Let the script write its own log.",
}


def refusal_of(keyword: str) -> InputError:
    if keyword in _REFUSED:
        return InputError(f"Lull does not support {keyword}", _REFUSED[keyword])
    advice = did_you_mean(keyword, SYNOPSES, f"Lull reads {', '.join(SYNOPSES)}.")
    return InputError(f"{excerpt(keyword)} is not a DAG file keyword", advice)
