import argparse
import gc
import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # idle BLAS threads would spin on the other cores

from . import (
    choosing,
    contention,
    curation,
    datasets,
    files,
    inference,
    many_processes,
    on_ray,
    one_process,
    report,
    rollouts,
    sharing,
    tables,
    varying,
    waking,
    weights,
)
from .against import against
from .timing import Results

GROUPS = [
    *(one_process.vector, many_processes.queue, one_process.vector_env, one_process.nested),
    *(one_process.priorities, one_process.sequences, one_process.episodes, one_process.capacities),
    *(one_process.pixels, one_process.pong, one_process.first_lap),
    *(one_process.small_pages, one_process.recording, one_process.cursors),
    *(many_processes.scaling, many_processes.parallel_batches),
    *(contention.two_writers, contention.two_learners, sharing.shared_lines),
    *(tables.tables, tables.fields),
    *(choosing.filters, choosing.groups, curation.curation),
    *(
        varying.compression,
        varying.tokens,
        varying.short_rows,
        one_process.tensors,
        rollouts.stepping,
    ),
    *(files.checkpoints, on_ray.shards, weights.state_dicts),
    *(waking.wake_ups, waking.round_trips, inference.inference),
    *(datasets.cold_reads, datasets.robot_batches, datasets.loading_memory),
]

names = [group.__name__ for group in GROUPS]
parser = argparse.ArgumentParser("python -m benchmarks", description="Measure beside the peers.")
parser.add_argument(
    "--only", nargs="*", choices=names, default=names, metavar="GROUP", help=", ".join(names)
)
parser.add_argument(
    "--effort", type=float, default=1, help="scales the repeats; under 0.5, sizes too"
)
parser.add_argument(
    "--output", type=Path, default=Path("build/benchmarks"), help="the docs' copy is docs/results"
)
parser.add_argument(
    "--against", metavar="COMMIT", help="also time the main calls beside that commit"
)
args = parser.parse_args()

results = Results(args.effort)
for group in GROUPS:
    if group.__name__ in args.only:
        group(results)
        gc.collect()
if args.against:
    against(results, args.against)
report.write(results, args.output)
print(report.verdicts(results), f"The rest is in {args.output}", sep="\n")
