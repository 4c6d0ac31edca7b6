"""Real runs on emulated devices, in processes that a test may signal, with a terminal of their own."""

import fcntl
import os
import select
import signal
import sys
import termios
import time
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

from jfm_drivers.emulators.folder import read_state
from jfm_rt.errors import JfmError

PATIENCE_S = 10.0


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return found


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Victim:
    """Runs `main()` in a fork, which saves the imports, and exits as a command would."""

    def __init__(self, station, main):
        self._folder = Path(station.rig.servos.port).parent
        self.master, self.slave = os.openpty()
        self._modes = termios.tcgetattr(self.slave)
        self.screen, self.status, self.loop = "", None, None
        if (pid := os.fork()) == 0:
            try:
                os._exit(self._live(main))
            finally:
                os._exit(1)
        self.supervisor = psutil.Process(pid)

    def _live(self, main):
        try:
            os.close(self.master)
            os.setsid()
            fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)
            for fd in (0, 1, 2):
                os.dup2(self.slave, fd)
            sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1)
            os.environ.update(TERM="xterm", COLUMNS="100", LINES="30")
            signal.signal(signal.SIGINT, signal.default_int_handler)
            main()
        except JfmError as error:
            print(error)
            return error.exit_status
        except BaseException:
            traceback.print_exc()
            return 1
        return 0

    @property
    def torque(self):
        return read_state(self._folder)["torque"]

    def await_loop(self):
        self.loop = wait_until(self.supervisor.children, "the loop's process")[0]

    def await_torque(self):
        self.await_loop()
        wait_until(lambda: all(self.torque), "torque on")

    def await_screen(self, text):
        wait_until(lambda: text in self.read(), repr(text))

    def type(self, text):
        os.write(self.master, text.encode())

    def hang_up(self):
        os.close(self.master)
        self.master = None

    def read(self):
        while self.master is not None and select.select([self.master], [], [], 0)[0]:
            self.screen += os.read(self.master, 1 << 16).decode(errors="replace")
        return self.screen

    def seconds_to_release(self, since):
        """By the emulators' own clock."""
        wait_until(lambda: not any(self.torque), "torque off")
        return read_state(self._folder)["time"] - since

    def await_end(self):
        wait_until(
            lambda: self.read() is None or not (alive(self.supervisor) or (self.loop and alive(self.loop))),
            "the end",
        )
        self.status = self.supervisor.wait()
        assert "Traceback" not in self.read()
        assert not any(self.torque)
        assert self.master is None or termios.tcgetattr(self.slave) == self._modes

    def close(self):
        for process in (self.supervisor, self.loop):
            with suppress(psutil.NoSuchProcess):
                if process:
                    process.kill()
        self.supervisor.wait()
        for fd in (self.master, self.slave):
            if fd is not None:
                os.close(fd)
