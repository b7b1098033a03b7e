"""The results as a page of the manual, with a chart of the learning curves."""

import statistics
from pathlib import Path

import numpy as np

COLOURS = {"SB3": "#6e7781", "2 workers": "#1f6feb"}
SMOOTHING = 10  # episodes


def _ratio(times: list[float], others: list[float]) -> float:
    """The median over the turns, each of which timed the two side by side."""
    return statistics.median(a / b for a, b in zip(times, others, strict=True))


def _learning(rows: dict) -> list[str]:
    lines = ["![Returns during training, by steps and by seconds](sb3.png)", ""]
    lines += ["| Task | Trained by | Mean return | Return of each seed | Seconds |"]
    lines += ["|---|---|--:|---|--:|"]
    for task, contenders in rows.items():
        for name, runs in contenders.items():
            returns = [run["return"] for run in runs]
            each = ", ".join(f"{value:.0f}" for value in returns)
            seconds = statistics.mean(run["seconds"] for run in runs)
            lines.append(f"| {task} | {name} | {np.mean(returns):.0f} | {each} | {seconds:.0f} |")
    return lines


def _hindsight(rows: dict) -> list[str]:
    lines = ["| `AsyncDQN` on `BitFlippingEnv` | Goals reached, for each seed |", "|---|---|"]
    for name, shares in rows.items():
        lines.append(f"| {name} | {', '.join(f'{share:.0%}' for share in shares)} |")
    return lines


def _speed(rows: dict) -> list[str]:
    lines = [
        "| Workload | Time over the slower side's alone | Speed over one env's "
        "| Speed over the best `SubprocVecEnv`'s | Seconds to start |",
        "|---|--:|--:|--:|--:|",
    ]
    details = ["| Workload | Contender | Milliseconds for each step |", "|---|---|--:|"]
    for workload, row in rows.items():
        times = row["milliseconds"]
        ours = times["asynchronous"]
        slower = max(times["collection alone"], times["training alone"], key=statistics.median)
        one_env, subprocesses = (
            min((times[name] for name in times if name.startswith(kind)), key=statistics.median)
            for kind in ("DummyVecEnv", "SubprocVecEnv")
        )
        ratios = _ratio(ours, slower), _ratio(one_env, ours), _ratio(subprocesses, ours)
        cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
        lines.append(f"| {workload} | {cells} | {row['start_up']:.1f} |")
        for name, values in times.items():
            label = workload if values is ours else ""
            details.append(f"| {label} | {name} | {statistics.median(values):.3g} |")
    return [*lines, "", *details]


def _chart(rows: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(rows), 5.5), layout="constrained")
    grid = figure.subplots(2, len(rows), sharey="col", squeeze=False)
    for column, (task, contenders) in zip(grid.T, rows.items(), strict=True):
        for name, runs in contenders.items():
            for seed, run in enumerate(runs):
                steps, seconds, returns = np.reshape(run["episodes"], (-1, 3)).T
                recent = [returns[: n + 1][-SMOOTHING:].mean() for n in range(len(returns))]
                label = None if seed else name
                for axes, x in zip(column, (steps / 1000, seconds), strict=True):
                    axes.plot(x, recent, color=COLOURS[name], linewidth=1, label=label)
        column[0].set(title=task, xlabel="thousands of steps")
        column[1].set(xlabel="seconds")
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[:, 0]:
        axes.set(ylabel=f"return of the last {SMOOTHING} episodes")
    grid[0, 0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def write(results: dict, directory: Path) -> None:
    lines = ["# Results beside Stable-Baselines3", "", "Written by `make bench-sb3`."]
    lines += ["[Benchmarks](../benchmarks.md#stable-baselines3) gives the method."]
    for name, section in (("speed", _speed), ("learning", _learning), ("hindsight", _hindsight)):
        if name in results:
            lines += ["", f"## {name.capitalize()}", "", f"On {results[name]['machine']}.", ""]
            lines += section(results[name]["rows"])
    (directory / "sb3.md").write_text("\n".join(lines) + "\n")
    if "learning" in results:
        _chart(results["learning"]["rows"], directory / "sb3.png")
