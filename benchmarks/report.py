"""Results as JSON, Markdown tables and charts."""

import json
import os
import platform
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from .contention import EACH, ONE
from .options import OPTIONS
from .timing import Results

US, MP = "shmreplay", "cpprb multi-process"
ADD_SECONDS, MISS_SECONDS = 200e-9, 100e-9  # assumed, for the prediction of many cores
# The row, a contender, another, and how many times as fast the first should be.
TARGETS = [
    ("vector add", US, "NumPy", 5),
    ("vector add", US, MP, 80),
    ("vector sample", US, "NumPy", 3),
    ("vector sample", US, MP, 8),
    ("vector sample", US, "bare copy", 0.85),
    ("vector sample, no huge pages", US, "NumPy", 2.5),
    ("add_step, 50 envs", US, "NumPy", 1.3),
    ("add_step, 50 envs", US, MP, 10),
    ("Dict add", "nested", "flat", 0.7),
    ("recorded add", "record=", "plain", 0.1),
    ("an add and a one-row read", "cursor", "sample(1)", 0.5),
    ("n-step sample", "3 steps", "1 step", 1 / 1.7),
    ("prioritized sample + update", US, "cpprb", 10),
    ("prioritized sample + update", US, MP, 60),
    ("pixel add", US, "NumPy", 1),
    ("pixel add, first lap", US, "NumPy", 0.9),
    ("pixel sample", US, "NumPy", 1),
    ("pixel sample", US, "bare copy", 1 / 1.2),
    ("pixel sample", "shmreplay frame_stack", "NumPy", 1.2),
    ("writers, shmreplay", "2 writing", "1 writing", 1.8),
    ("learners, shmreplay", "2 sampling", "1 sampling", 1.8),
    ("writers, shmreplay", "1 beside a learner", "1 writing", 0.8),
    ("64 sequences of 80", US, "TorchRL", 10),
    ("64 sequences of 80", US, "TorchRL cache_values", 10),
    ("64 sequences of 80", US, "bare copy", 0.7),
    ("256 pixel rows", "2 sampling", "1 sampling", 1.4),
    ("save 1 GB", US, "plain", 0.5),
    ("load 1 GB from disk", US, "plain", 0.5),
    ("load 1 GB from the page cache", US, "plain", 0.4),
    ("Ray add", "shard", "without Ray", 0.9),
    ("Ray sample", "all shards", "an empty call to each", 1 / 3),
    ("table add", "Table", "ReplayBuffer", 1 / 1.3),
    ("table sample", "Table", "ReplayBuffer", 1 / 1.3),
    ("256 rows", "get", "sample", 1 / 1.2),
    ("newest(10)", "10M rows", "10k rows", 0.9),
    ("64 chunks of 50 actions", "fields=", "actions alone", 0.5),
    ("filtered sample", "newest=100k", "plain", 1 / 2.5),
    ("filtered sample", "where, half pass", "plain", 1 / 2.5),
    ("filtered sample", "mixture of two", "plain", 1 / 2),
    ("one row in 100,000", "where", "flatnonzero", 1),
    ("Atari rollouts", "group", "Queue", 5),
    ("Pong compressed sample", "compressed", "uncompressed", 1 / 8),
    ("Pong compressed sample", "compressed", "TorchRL", 3),
    ("Pong compressed sample", "compressed", "TorchRL with LZ4", 3),
    ("MsPacman compressed sample", "compressed", "uncompressed", 1 / 8),
    ("MsPacman compressed sample", "compressed", "TorchRL with LZ4", 3),
    ("stepping one CartPole", "pool", "bare loop", 1 / 1.15),
    ("stepping 16 CartPoles", "pool", "bare loop", 1 / 1.15),
    ("stepping a native vector env", "pool", "bare loop", 1 / 1.15),
    ("stepping Pong", "pool", "bare loop", 1 / 1.05),
    ("64 rollouts, add", US, "bare copy", 1 / 3),
    ("64 rollouts, sample", US, "bare copy", 1 / 3),
    ("a pass over all rows", "list_episodes", "plain", 1 / 2),
    ("256 chunks of 16", "nearby and get", "sequences", 1 / 1.5),
    ("episode_ids of 200 steps", "1M rows", "2k rows", 0.9),
    ("remove, for each id", "100 times as many", "few ids", 0.9),
    ("waking after 60 ms of quiet", "cursor", "Pipe", 1 / 2),
    ("waking after 60 ms of quiet", "weights", "Pipe", 1 / 2),
    ("a round trip of 8 rows", "Channel", "Pipe", 1 / 1.5),
    ("Pong with the Nature CNN", "Channel", "copies", 1.25),
    ("32 frames with chunks of 16 actions", US, "av on demand", 1),
    ("Pong compressed add", "compressed", "uncompressed and LZ4", 1 / 1.5),
    ("MsPacman compressed add", "compressed", "uncompressed and LZ4", 1 / 1.5),
    ("add of a short row", "Ragged", "fixed", 1 / 3),
    ("a batch of tensors", "to_tensors", "arrays", 1 / 1.4),
    *(
        (f"weights of {network}, {dtype}", "pull_state_dict", "load_state_dict", 1 / 1.3)
        for network in ("an MLP", "the Nature CNN", "a transformer")
        for dtype in ("float32", "bfloat16")
    ),
    *(
        (f"two {team}, {option}", ONE, EACH, 0.7 if option == "priorities" else 0.85)
        for team in ("writers", "learners")
        for option in OPTIONS
    ),
    ("two learners, rows drawn once", ONE, EACH, 0.85),
]

# Those that a short run leaves out, or that need a package which cannot be installed beside ours.
FURTHER_TARGETS = [
    ("CartPole with a small network", "Channel", "Sample Factory", 3),
    ("CartPole with a small network", "Channel", "TorchRL", 3),
    ("32 frames with chunks of 16 actions", US, "LeRobot", 1),
]


def machine() -> str:
    cpu = Path("/proc/cpuinfo")
    names = [
        line
        for line in (cpu.read_text() if cpu.exists() else "").splitlines()
        if "model name" in line
    ]
    packages = ", ".join(
        f"{name} {version(name)}"
        for name in ("numpy", "cpprb", "stable-baselines3", "torchrl", "ray")
    )
    name = names[0].partition(": ")[2] if names else platform.machine()
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores of {name}, {system}, {packages}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratios(results: Results) -> Iterator[tuple[str, str, str, float, float]]:
    """The targets that were measured, each with its ratio before its own figure."""
    by_commit = [
        (row, *names, 1 / 1.05) for row, names in results.rows.items() if "by commit" in row
    ]
    for row, ours, theirs, target in TARGETS + FURTHER_TARGETS + by_commit:
        if {ours, theirs} <= results.rows.get(row, {}).keys():
            yield row, ours, theirs, results.ratio(row, ours, theirs), target


def verdicts(results: Results) -> str:
    """For the terminal. The docs have no targets."""
    return "\n".join(
        f"{_figure(ratio):>6} of {target:<5.3g}{' MISSED' * (ratio < target):8}"
        f"{row}: {ours} over {theirs}"
        for row, ours, theirs, ratio, target in ratios(results)
    )


def summary(results: Results, earlier: dict) -> dict:
    """What results.json holds. A workload that was not run again keeps its earlier figures."""
    rows = {
        row: {
            name: {k: v for k, v in time.items() if k != "samples"} for name, time in each.items()
        }
        for row, each in results.rows.items()
    }
    kept = [ratio for ratio in earlier.get("ratios", []) if ratio[0] not in rows]
    return {
        "machines": earlier.get("machines", {}) | dict.fromkeys(rows, machine()),
        "ratios": kept + [list(ratio[:4]) for ratio in ratios(results)],
        "microseconds": earlier.get("microseconds", {}) | rows,
        "notes": earlier.get("notes", {}) | results.notes,
        "sharing": results.sharing or earlier.get("sharing", []),
    }


def predicted_speed(count: dict) -> float:
    """Of writers with a core each on one table, over theirs with a table each."""
    each = ADD_SECONDS + (count["writes"] + count["reads"]) * MISS_SECONDS
    in_turn = count["writers"] * count["busiest"] * MISS_SECONDS  # one line has one owner at a time
    return ADD_SECONDS / max(each, in_turn)


def _sharing_table(counts: list[dict]) -> list[str]:
    lines = ["", "## Shared cache lines, for each row added", ""]
    lines += [
        "The last column is [a prediction](../benchmarks.md#many-writers), not a measurement."
    ]
    lines += ["", "| Option | Writers | Writes | To the busiest line | Reads that miss | Speed |"]
    lines += ["|---|--:|--:|--:|--:|--:|"]
    form = "| {option} | {writers} | {writes:.3f} | {busiest:.3f} | {reads:.3f} | {speed:.2f} |"
    return lines + [form.format(**count, speed=predicted_speed(count)) for count in counts]


def tables(data: dict) -> str:
    usual, *others = (name for name, _ in Counter(data["machines"].values()).most_common())
    lines = ["# Benchmark results", "", f"Written by `make bench` on {usual}."]
    lines += ["[Benchmarks](../benchmarks.md) gives the method.", ""]
    for other in others:
        workloads = "; ".join(row for row, name in data["machines"].items() if name == other)
        lines += [f"These workloads ran on {other}: {workloads}.", ""]
    lines += ["## Ratios", ""]
    lines += ["| Workload | Speed of | Over that of | Ratio |", "|---|---|---|--:|"]
    lines += [f"| {row} | {a} | {b} | {_figure(ratio)} |" for row, a, b, ratio in data["ratios"]]
    lines += ["", *(f"- {note}: {_figure(value)}" for note, value in data["notes"].items())]
    lines += _sharing_table(data["sharing"])
    lines += ["", "## Microseconds per operation", ""]
    lines += ["| Workload | Contender | Median | Quartiles |", "|---|---|--:|--:|"]
    for row, contenders in data["microseconds"].items():
        for number, (name, time) in enumerate(contenders.items()):
            spread = f"{_figure(time['low'])} to {_figure(time['high'])}"
            lines.append(
                f"| {'' if number else row} | {name} | {_figure(time['median'])} | {spread} |"
            )
    return "\n".join(lines) + "\n"


def chart(results: Results, rows: dict[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    if not rows.keys() <= results.rows.keys():
        return
    figure = Figure(figsize=(4 * len(rows), 3), layout="constrained")
    for axes, (row, title) in zip(figure.subplots(1, len(rows)), rows.items(), strict=True):
        times = {name: time["median"] for name, time in results.rows[row].items()}
        colours = ["#1f6feb" if US in name or US in row else "#9aa4af" for name in times]
        bars = axes.barh(list(times), list(times.values()), color=colours)
        axes.bar_label(bars, list(map(_figure, times.values())), padding=3)
        axes.set(title=title, xlabel="microseconds (shorter is faster)", xticks=[])
        axes.set_xlim(0, 1.25 * max(times.values()))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)


def write(results: Results, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    file = directory / "results.json"
    data = summary(results, json.loads(file.read_text()) if file.exists() else {})
    file.write_text(json.dumps(data, indent=1) + "\n")
    (directory / "results.md").write_text(tables(data))
    titles = ["Add one step", "Sample 256 of 1M rows", "Prioritized sample + update"]
    keys = ["vector add", "vector sample", "prioritized sample + update"]
    chart(results, dict(zip(keys, titles, strict=True)), directory / "vector.png")
    chart(
        results,
        {"pixel add": "Add one Atari step", "pixel sample": "Sample 32"},
        directory / "pixels.png",
    )
    scaling = {
        "writers, shmreplay": "Per add, all writers",
        "learners, shmreplay": "Per batch, all learners",
    }
    chart(results, scaling, directory / "scaling.png")
