"""A command at a real terminal, as its user sees it."""

import contextlib
import fcntl
import os
import re
import select
import termios

from tests.waiting import wait_until


class AtTerminal:
    def __init__(self, machine, *command, **options):
        self.master, self.slave = os.openpty()
        self.resize(rows=24, columns=80)
        self.usual_mode = termios.tcgetattr(self.slave)
        self.screen, self._seen = "", 0
        self.process = machine.start(
            *command,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def type(self, keys):
        wait_until(lambda: not self.has_usual_mode())
        os.write(self.master, keys.encode())

    def has_usual_mode(self):
        return termios.tcgetattr(self.slave) == self.usual_mode

    def read(self):
        with contextlib.suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                self.screen += os.read(self.master, 2**16).decode(errors="replace")
        return self.screen

    def shows(self, pattern):
        """Waits for text that comes after what was last waited for."""
        try:
            found = wait_until(lambda: re.compile(pattern).search(self.read(), self._seen))
        except AssertionError:
            raise AssertionError(f"{pattern!r} is not in {self.screen[self._seen :]!r}") from None
        self._seen = found.end()
        return found

    def answer(self, command):
        """The first line that a shell's command prints. Its echo does not count."""
        self.type(f'echo "<""<$({command})>"">"\r')
        return self.shows(r"(?s)<<(.*?)>>")[1].splitlines()[0]

    def status(self):
        return self.process.wait(60)
