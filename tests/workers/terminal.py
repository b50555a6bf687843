"""A real terminal, with a program that reads it, under a name of the test's choosing."""

import os
import subprocess
import tty

from tests.programs import require


class Terminal:
    def __init__(self, link, through_dev_tty=False):
        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        os.utime(self.slave, (0, 0))  # nobody has typed for a long time
        link.symlink_to(os.ttyname(self.slave))
        command = [require("setsid"), "--ctty", "cat", "/dev/tty"] if through_dev_tty else ["cat"]
        self._reader = subprocess.Popen(command, stdin=self.slave, stdout=subprocess.PIPE)

    def type(self, text="x"):
        """Returns once the program has read it."""
        os.write(self.master, text.encode())
        assert self._reader.stdout.read(len(text)) == text.encode()

    def show(self, text):
        os.write(self.slave, text.encode())
        assert os.read(self.master, 4096) == text.encode()

    def close(self):
        with self._reader:
            self._reader.kill()
        os.close(self.master)
        os.close(self.slave)
