"""Watches a job with sluice-top at a small terminal, and leaves with q."""

import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios

keyboard, terminal = pty.openpty()
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 6, 80, 0, 0))
before = termios.tcgetattr(terminal)
top = subprocess.Popen(["sluice-top", "-d", "0.1", "--job", sys.argv[1]], stdin=terminal, stdout=terminal)
seen = b""
while seen.count(b"q quits") < 2:
    seen += os.read(keyboard, 4096)
os.write(keyboard, b"q")
assert top.wait(30) == 0
assert termios.tcgetattr(terminal) == before, "the terminal was not restored"
frame = seen.split(b"\x1b[H")[1]
assert frame.count(b"\n") == 5 and b"RANK" in frame and b"--once shows the rest" in frame, frame
