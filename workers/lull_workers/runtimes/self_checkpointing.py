"""Runs a program that saves its own state, and starts it again once the server has that state."""

import os
import signal
import socket
from functools import partial
from itertools import count
from typing import NoReturn

from msgspec.structs import replace

from lull_workers.base import protocol
from lull_workers.runtimes import launch, relay
from lull_workers.runtimes.checkpointed import CheckpointedRuntime, restore
from lull_workers.runtimes.checkpoints import messages
from lull_workers.runtimes.relay import Relay
from lull_workers.system import run_helper
from lull_workers.system.linux import priority
from lull_workers.system.linux.process_tree import send


class SelfCheckpointingRuntime(CheckpointedRuntime):
    def on_message(self, message: messages.Message) -> None:
        if isinstance(message, messages.Stored | messages.Failed):
            self.report(message, messages.SAVED_ITSELF, self.observer.so_far(), is_image=False)

    def prepare_to_stop(self, reason: str, with_image: bool) -> None:
        self.send_to_leader(messages.LAST)
        super().prepare_to_stop(reason, with_image)

    @property
    def is_saved(self) -> bool:
        checkpointing, finished = self.spec.checkpointing, self.finished
        return bool(
            self.is_stored
            and checkpointing
            and finished
            and finished.code == checkpointing.exit_code
        )

    def run_child(self, failures: int) -> NoReturn:
        """The leader: runs the program again and again, with a checkpoint in between."""
        spec, link = self.spec, self.leaders_socket
        assert spec.checkpointing
        self.close_supervisors_socket()
        request = messages.CheckpointRequest.of(spec)
        launch.prepare(self.context, failures)
        with launch.declining_on_error(failures, "prepare the job"):
            self.helper_cgroups.enter()
            priority.lower_session()
            if spec.checkpointing.resume:
                restore(request, link, failures)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the program's
        nowhere = os.open(os.devnull, os.O_WRONLY)
        lost = None
        for number in count(1):
            output = Relay.if_needed(spec)
            if (run := os.fork()) == 0:
                goes_on = number > 1 or bool(spec.checkpointing.resume)
                launch.start_session()
                steps = partial(relay.connect, output), self.before_exec
                launch.execute(self.context, failures, *steps, goes_on=goes_on)
            os.dup2(nowhere, failures, inheritable=False)  # only the first start is reported
            code = os.waitstatus_to_exitcode(os.waitpid(run, 0)[1])
            if output:  # a checkpoint must find all that the program has printed
                output.ask_to_end()
                lost = output.failure()
                os.waitpid(output.pid, 0)
            if lost or code != spec.checkpointing.exit_code:
                break
            send(-run, signal.SIGKILL)  # what it has left behind
            checkpoint_helper = run_helper.start(
                "checkpoint", "take", replace(request, number=number), link.fileno()
            )
            if os.waitpid(checkpoint_helper, 0)[1]:
                link.send(protocol.encode(messages.Failed(number)))
            if _is_last(link):
                break
        link.send(protocol.encode(messages.Finished(code, lost)))
        os._exit(0)


def _is_last(link: socket.socket) -> bool:
    try:
        return link.recv(20, socket.MSG_DONTWAIT) == messages.LAST
    except BlockingIOError:
        return False
