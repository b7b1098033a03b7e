"""Which system this is. All that is not Linux is taken for macOS."""

import sys

LINUX = sys.platform == "linux"
