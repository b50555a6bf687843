"""An srun command or a job script, as people paste it: which of its words are srun's flags."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from lull_pinning import flags, sbatch, shell, srun
from lull_pinning.errors import NotModelled, PinningError, quoted
from lull_pinning.shell import Word
from lull_pinning.topology import Topology

_PROGRAMS = ("compress", "help", "nice")  # which srun also has as switches
_DIRECTIVE = "#SBATCH"
_MOST_VARIABLES = 200  # each may stand for thousands of words
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_OPENING, _CLOSING = ("if", "for", "while", "until", "case"), ("fi", "done", "esac", "}")
_BEFORE_A_PROGRAM = ("if", "then", "else", "do", "{", "(", "!", "time", "exec", "env", "nohup")


class Command(NamedTuple):
    flags: list[str]
    program: list[str]  # with its arguments
    remarks: tuple[str, ...] = ()  # on the script around it
    is_first_of_several: bool = False

    def notes(self) -> list[str]:
        what = "the program and its arguments" if self.program[1:] else "the program"
        taken = f"Taken for {what}, and not for flags: {quoted(shlex.join(self.program))}."
        return [*self.remarks, *[taken] * bool(self.program)]


class Paste(NamedTuple):
    """A text's parts. What they come to depends on the machine, as a job's size does."""

    job: list[str] | None  # the flags of its #SBATCH lines
    before: list[list[Word]]  # the commands before srun, and last the assignments on its own line
    step: list[Word]  # srun and what follows it, or else flags alone
    remarks: tuple[str, ...] = ()
    steps: int = 1  # of which this is the first

    def on(self, topology: Topology) -> Command:
        """The srun command that would do the same without the script."""
        job = None if self.job is None else sbatch.Job(self.job, topology)
        if sum(word.source.count("$") for word in self.step) > _MOST_VARIABLES:
            raise PinningError(f"An srun command may have at most {_MOST_VARIABLES} variables.")
        given = job.variables() if job else {}
        variables = _assigned(self.before[:-1], given)  # a command's own do not reach its words
        expanded = {word: word.expanded(variables) for word in self.step}
        own = read([text for texts in expanded.values() for text in texts])
        taken = sbatch.inherited(own.flags, _assigned(self.before, given, for_srun=True))
        remarks = [*self.remarks]
        remarks += dict.fromkeys(
            f"{quoted(word.text)} is taken to be {quoted(' '.join(texts))}."
            for word, texts in expanded.items()
            if texts != [word.text] and {*texts} <= {*own.flags}
        )
        if job:
            taken, remarks = job.for_step(own.flags, taken), [*remarks, *job.notes]
        words = [f"{name}={value}" if value else name for name, value in taken.items()]
        if words:
            remarks.insert(0, f"From the script, srun also takes {' '.join(words)}.")
        if self.steps > 1:
            first = f"There are {self.steps} srun commands, and this is the first."
            remarks.insert(0, f"{first} To see another, take out those before it.")
        words += [*own.flags, *(job.gpus if job else ())]
        return Command(words, own.program, (*remarks,), self.steps > 1)


def read_text(text: str) -> Paste:
    commands, comments = shell.read(text)
    job, remarks = _directives(comments, commands[0][0].start if commands else len(text))
    for number, words in enumerate(commands):
        if words[0].text in ("sbatch", "salloc"):
            given = flags.leading([word.text for word in words[1:]], of_sbatch=True)
            job, commands[number] = [*(job or ()), *given], words[1 + len(given) :]
    steps = [(n, place) for n, words in enumerate(commands) if (place := _srun_in(words)) >= 0]
    for words in commands if job is not None and not steps else ():
        if words and words[0].text != "echo" and any(_is_srun([word.text]) for word in words):
            raise PinningError(f"srun is run by {quoted(words[0].text)}. Begin its line with srun.")
    if not steps and job is None:
        return Paste(None, [], [word for words in commands for word in words])
    if not steps:
        plain = "There is no srun command, so this is what srun does there without flags."
        return Paste(job, [*commands, []], [], (*remarks, plain))
    number, place = steps[0]
    for words in filter(None, commands[number + 1 : number + 2]):
        texts = [word.text for word in words]
        is_cut_off = len(flags.leading([w.text for w in commands[number][place + 1 :]]))
        if texts[0].startswith("-") or (
            is_cut_off == len(commands[number]) - place - 1 and _looks_like_a_flag(texts)
        ):
            raise PinningError(f"A shell ends the command before {quoted(texts[0])}. Add a \\.")
    own = [word for word in commands[number][:place] if _ASSIGNMENT.match(word.source)]
    return Paste(job, [*commands[:number], own], commands[number][place:], remarks, len(steps))


def read_line(text: str) -> Command:
    """One command, where there is no machine to work out a job script on."""
    paste = read_text(text)
    if paste.job is not None or any(paste.before) or paste.steps > 1:
        raise PinningError("Give one srun command, or its flags, and no script around it.")
    return read([word.text for word in paste.step])


def _directives(comments: list[Word], end: int) -> tuple[list[str] | None, tuple[str, ...]]:
    """The flags of the #SBATCH lines that come before `end`, as only those count."""
    lines = [line for line in comments if line.source.split()[0] == _DIRECTIVE]
    if not lines:
        return None, ()
    try:
        parts = [
            shlex.split(re.sub(rf"\s#(?!{_DIRECTIVE[1:]}).*|{_DIRECTIVE}", " ", line.source))
            for line in lines
            if line.start < end
        ]
    except ValueError:
        raise PinningError(f"A quote in an {_DIRECTIVE} line is never closed.") from None
    words = [word for part in parts for word in part]
    if "hetjob" in words or any(word.startswith("--wrap") for word in words):
        raise NotModelled("A job of several parts, or with --wrap, is not modelled. Give one srun.")
    late = f"sbatch ignores the {_DIRECTIVE} lines that follow the script's first command."
    return words, (late,) * (len(parts) < len(lines))


def _srun_in(words: list[Word]) -> int:
    """The place of srun in a command that runs it, or else -1."""
    for place, word in enumerate(words):
        if _is_srun([word.text]):
            return place
        if not (word.text in _BEFORE_A_PROGRAM or _ASSIGNMENT.match(word.source)):
            break
    return -1


def _assigned(
    commands: list[list[Word]], given: shell.Variables, for_srun: bool = False
) -> shell.Variables:
    """The variables after those commands. One that is set under a condition is not known."""
    variables, depth = dict(given), 0
    for number, words in enumerate(commands, 1):
        texts = [word.text for word in words]
        depth += "".join(texts[:1]) in _OPENING or texts[-1:] == ["{"]
        depth -= "".join(texts[:1]) in _CLOSING
        is_certain = depth <= 0 or (for_srun and number == len(commands))
        if texts[:1] == ["for"]:
            variables |= dict.fromkeys(texts[1:2])
        if "unset" in texts[:2]:
            for name in variables.keys() & texts:
                variables[name] = None
                if is_certain:
                    del variables[name]
        set_here = [w for w in words if w.text not in ("export", "then", "else", "do", "{")]
        if all(_ASSIGNMENT.match(word.source) or word.text.isidentifier() for word in set_here):
            is_for_a_program = "export" not in texts and not all("=" in w.source for w in set_here)
            for word in () if is_for_a_program else set_here:
                name, is_set, value = "".join(word.expanded(variables, False)).partition("=")
                if is_set:
                    is_known = is_certain and name[-1] != "+" and not re.search("[$`(]", value)
                    variables[name.rstrip("+")] = value if is_known else None
    return variables


def read(words: Sequence[str]) -> Command:
    """`srun FLAGS PROGRAM`. Without the srun, all words are flags."""
    if not _is_srun(words):
        return Command(list(words), [])
    given = flags.leading(words[1:])
    program = list(words[1 + len(given) :])
    if program[:1] == ["--"]:
        program = program[1:]
    elif program[:1] and program[0].startswith("$") and flags.OPTIONS & _names_in(program[1:]):
        raise PinningError(
            f"{quoted(program[0])} is not known here, and may hold flags or the program. "
            "Write its value, or add the assignment that sets it."
        )
    elif program and _looks_like_a_flag(program):
        raise PinningError(
            f"srun would take {quoted(program[0])} for the program, but it looks like a flag or a "
            "flag's value. Begin a flag with - or --, and a program of that name with ./."
        )
    if ":" in program:
        raise PinningError("A step of several parts, joined by ':', is not modelled. Give one.")
    return Command(given, program)


def _names_in(words: Sequence[str]) -> set[str]:
    return {option.name for option in flags.scan(words)}


def _is_srun(words: Sequence[str]) -> bool:
    return bool(words) and words[0].rpartition("/")[2] == "srun"


def _looks_like_a_flag(words: Sequence[str]) -> bool:
    word, following = words[0], "".join(words[1:2])
    if not word or not word.isprintable() or word[0] in " =,:\\\N{MINUS SIGN}":
        return True
    if unicodedata.category(word[0]) == "Pd":  # the dashes of word processors
        return True
    if re.fullmatch(r"[\w-]+=.*|[0-9]+|[ncN][0-9]+", word):
        return True
    option = f"-{word}" if len(word) == 1 else f"--{word.replace('_', '-')}"
    if option in srun.OTHER_VALUED:  # `time` is also a program
        return "-" in option[2:] or following[:1].isdigit()
    if option in srun.OTHER_SWITCHES:
        return len(word) > 1 and word not in _PROGRAMS
    return option in flags.OPTIONS or word.partition(":")[0] in flags.VALUES
