"""A short, slow replay buffer that says what the real one should do with one writer at a time."""

from dataclasses import dataclass


@dataclass(eq=False)
class Row:
    obs: int
    action: int  # unique, so that it names the row
    reward: float
    next_obs: int
    terminated: bool
    truncated: bool
    priority: float
    previous: "Row | None" = None
    next: "Row | None" = None
    starts: bool = False


class Model:
    def __init__(self, capacity):
        self.capacity, self.rows, self.last, self.largest = capacity, [], {}, 1.0
        self.floor = 0

    @property
    def held(self):
        return self.rows[self.floor :][-self.capacity :]

    def add(self, stream, *step, priority=None):
        row, last = (
            Row(*step, self.largest if priority is None else priority),
            self.last.get(stream),
        )
        self.largest = max(self.largest, row.priority)
        if last and last.next_obs == row.obs:
            last.next, row.previous = row, last
        else:  # once the last row is gone, nobody can tell whether this one starts an episode
            row.starts = not last or last in self.held
        self.last[stream] = None if row.terminated or row.truncated else row
        self.rows.append(row)

    def clear(self):
        self.floor = len(self.rows)

    def update(self, row, priority):
        if row in self.held:
            row.priority, self.largest = priority, max(self.largest, priority)
        return row in self.held

    def walk(self, row, link, most):
        """Up to `most` held rows after or before `row`."""
        found = []
        while len(found) < most and (row := getattr(row, link)) in self.held:
            found.append(row)
        return found

    def n_step(self, row, n, gamma):
        run = [row, *self.walk(row, "next", n - 1)]
        reward = sum(gamma**i * step.reward for i, step in enumerate(run))
        return reward, run[-1], 0 if run[-1].terminated else gamma ** len(run)

    def episodes(self):
        runs = [[row, *self.walk(row, "next", self.capacity)] for row in self.held if row.starts]
        return [run for run in runs if run[-1].terminated or run[-1].truncated]
