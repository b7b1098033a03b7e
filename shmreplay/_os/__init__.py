"""Whatever differs between operating systems. The rest of the package calls only `system`."""

import sys

from shmreplay._os.interface import System

system: System
if sys.platform == "linux":
    from shmreplay._os.linux import Linux

    system = Linux()
elif sys.platform == "win32":
    from shmreplay._os.windows import Windows

    system = Windows()
else:
    from shmreplay._os.macos import MacOS

    system = MacOS()
