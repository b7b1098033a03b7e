"""`make sanitize`: the core's tests under AddressSanitizer and UBSan.

It takes `--quick`, and pytest's arguments.
"""

import sys
import tempfile
from pathlib import Path

from tests.helpers.builds import COMPILER, build, run_tests
from tests.helpers.support import succeed

# Also the only build on x86-64 that takes the paths for processors without AVX2.
FLAGS = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DSR_PORTABLE")
TESTS = ["table", "replay", "formats/test_checkpoint.py"]
TESTS += ["faults/test_hostile.py", "rollout/test_weights.py"]
# What `.ci/run` has time for: damaged segments, and a file for each part of the core.
QUICK = ["faults/test_hostile.py", "replay/test_varying.py", "replay/test_vector.py"]
QUICK += [f"table/test_{name}.py" for name in ("table", "priorities", "mixture", "groups", "heap")]
# These are slow, and take no new path through the core. EnvPool has faults of its own.
SELECTION = (
    "not (128_writers or spawn or forkserver or test_scale or test_limiter"
    " or torch_helpers or ale_vector or real_pong or envpool or short_fuzzing)"
)

if __name__ == "__main__":
    runtimes = [
        succeed([COMPILER, f"-print-file-name={name}"]).stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # CPython never frees all
        "PYTHONMALLOC": "malloc",
    }
    arguments = ["--capture=sys", *(argument for argument in sys.argv[1:] if argument != "--quick")]
    usual = QUICK if "--quick" in sys.argv else TESTS
    with tempfile.TemporaryDirectory() as name:
        sys.exit(run_tests(build(Path(name), FLAGS), arguments, usual, SELECTION, environment))
