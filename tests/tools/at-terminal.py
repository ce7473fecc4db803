"""Plays a user and a shell at a terminal, with a job under sluice-run. It needs ./counter."""

import os
import pty
import signal
import sys
import time
from pathlib import Path

LAUNCHER = 'test -t 0 -a -t 1 -a -t 2 && read -r line && echo "$line" >typed && exec ./counter count'


def await_file(name: str, text: str) -> None:
    deadline = time.monotonic() + 10
    while not (Path(name).exists() and Path(name).read_text() == text + "\n"):
        assert time.monotonic() < deadline, f"{name} never held '{text}'"
        time.sleep(0.01)


def start_in_foreground(terminal: int) -> int:
    job = os.fork()
    if not job:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        os.tcsetpgrp(terminal, os.getpid())
        for number in (signal.SIGTTOU, signal.SIGTSTP, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        for fd in range(3):
            os.dup2(terminal, fd)
        os.execvp("sluice-run", ["sluice-run", "sh", "-c", LAUNCHER])
    return job


def expect_stop(job: int) -> None:
    status = os.waitpid(job, os.WUNTRACED)[1]
    assert os.WIFSTOPPED(status) and os.WSTOPSIG(status) == signal.SIGTSTP, status


def play() -> None:
    os.setsid()
    keyboard, other_end = pty.openpty()
    job = start_in_foreground(os.open(os.ttyname(other_end), os.O_RDWR))
    # The test's own time limit does not reach into this session.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("the job did not stop"))
    signal.alarm(40)
    try:
        os.write(keyboard, b"hello\n")
        await_file("typed", "hello")
        await_file("count", "0")
        os.write(keyboard, b"\x03")
        await_file("count", "1")
        os.write(keyboard, b"\x1a")
        expect_stop(job)
        os.killpg(job, signal.SIGCONT)
        os.kill(job, signal.SIGRTMIN)
        await_file("count", "2")
        os.kill(job, signal.SIGTSTP)
        expect_stop(job)
        os.kill(job, signal.SIGCONT)
        os.kill(job, signal.SIGRTMIN + 1)
        await_file("count", "2 in all")
    finally:
        os.killpg(job, signal.SIGKILL)


# Only a process that leads no group can start a session.
signal.signal(signal.SIGHUP, signal.SIG_IGN)
if os.fork():
    sys.exit(os.wait()[1] != 0)
play()
