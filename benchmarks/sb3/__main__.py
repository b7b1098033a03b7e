import argparse
import json
from pathlib import Path

from ..report import machine
from . import learning, report, speed

PARTS = {"learning": learning.curves, "hindsight": learning.hindsight, "speed": speed.speeds}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.sb3")
    parser.add_argument("--only", nargs="*", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--effort", type=float, default=1, help="scales the steps and the repeats")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/benchmarks"),
        help="the docs' copy is docs/results. Parts that are not run again are kept",
    )
    args = parser.parse_args()

    args.output.mkdir(parents=True, exist_ok=True)
    file = args.output / "sb3.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for name in args.only:
        results[name] = {"machine": machine(), "rows": PARTS[name](args.effort)}
        file.write_text(json.dumps(results) + "\n")
    report.write(results, args.output)
    print((args.output / "sb3.md").read_text())
