"""AlphaZero in small: tic-tac-toe from self-play, with NumPy alone and one shared Table.

Workers search and add (board, policy, value). One process searches old boards again with newer
weights, and rewrites their targets in place. The learner trains on what it samples. At the end the
network plays, with no search, against an opponent who wins or blocks when it can.
"""

import os

for library in ("OMP", "OPENBLAS", "MKL"):  # matrices this small are slower with threads
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

import argparse
import collections
import contextlib
import itertools
import sys
import time

import multiprocess
import numpy as np

import shmreplay as sr

FIELDS = {
    "board": np.dtype((np.int8, 9)),  # 1 for the player to move, -1 for the other
    "policy": np.dtype((np.float32, 9)),
    "value": np.float32,
}
LINES = np.array(
    [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]]
)
SIMULATIONS, BATCH, HIDDEN = 48, 128, 128

Board = tuple[int, ...]
Net = dict[str, np.ndarray]


def play(board: Board, move: int) -> Board:
    """The board after a move, as the next player sees it."""
    return tuple(-1 if cell == move else -mark for cell, mark in enumerate(board))


def moves_of(board: Board) -> list[int]:
    return [cell for cell, mark in enumerate(board) if not mark]


def outcome(board: Board) -> float | None:
    """For the player to move: -1 after a loss, 0 after a draw, or None."""
    if (np.array(board)[LINES].sum(1) == -3).any():
        return -1.0
    return None if 0 in board else 0.0


def forward(net: Net, boards: np.ndarray) -> list[np.ndarray]:
    """The input of each layer, then the policies and the values."""
    layers = [np.concatenate([boards == 1, boards == -1, boards == 0], -1).astype(np.float32)]
    for n in range(2):
        layers.append(np.maximum(layers[-1] @ net[f"w{n}"] + net[f"b{n}"], 0))
    out = layers[-1] @ net["w2"] + net["b2"]
    logits = np.where(boards == 0, out[..., :9], -1e9)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return [*layers, odds / odds.sum(-1, keepdims=True), np.tanh(out[..., 9])]


def search(net: Net, root: Board) -> tuple[np.ndarray, float]:
    """Monte Carlo tree search. Returns the shares of the visits, and the best move's value."""
    nodes = {}  # for each board: its priors, and each move's visits and summed values

    def simulate(board: Board) -> float:
        if board not in nodes:
            if (result := outcome(board)) is not None:
                return result
            *_, priors, value = forward(net, np.array(board))
            nodes[board] = (0.8 * priors + 0.2 / board.count(0)).tolist(), [0] * 9, [0.0] * 9
            return float(value)
        priors, visits, sums = nodes[board]
        boldness = 2 * (1 + sum(visits)) ** 0.5
        move = max(
            moves_of(board), key=lambda m: (sums[m] + boldness * priors[m]) / (1 + visits[m])
        )
        value = -simulate(play(board, move))
        visits[move] += 1
        sums[move] += value
        return value

    for _ in range(1 + SIMULATIONS):
        simulate(root)
    _, visits, sums = nodes[root]
    best = int(np.argmax(visits))
    return np.array(visits) / SIMULATIONS, sums[best] / visits[best]


def self_play(table: sr.Table, weights: sr.SharedWeights, seed: int) -> None:
    random = np.random.default_rng(seed)
    with table.writer() as writer:
        while True:
            net, board, boards, policies = weights.pull(), (0,) * 9, [], []
            while (result := outcome(board)) is None:
                boards.append(board)
                policies.append(search(net, board)[0])
                chances = None if random.random() < 0.4 else policies[-1][moves_of(board)]
                board = play(board, random.choice(moves_of(board), p=chances))
            # Who won says little after so many random moves. `refresh` improves on it.
            values = result * (-1) ** np.arange(len(boards), 0, -1)
            writer.add_batch({"board": boards, "policy": policies, "value": values})
            writer.end_episode()


def refresh(table: sr.Table, weights: sr.SharedWeights, refreshed) -> None:
    """Go through the rows again and again, the oldest first. Cursors are free of the limiter."""
    while True:
        with table.cursor() as cursor:
            cursor.wait()
            while len((rows := cursor.read(16, fields=["board"]))["ids"]):
                net = weights.pull()
                found = [search(net, tuple(board)) for board in rows["board"].tolist()]
                policies, values = zip(*found, strict=True)
                targets = {"policy": list(policies), "value": list(values)}
                refreshed.value += int(table.update(rows["ids"], targets).sum())


def until_closed(job, *arguments) -> None:
    with contextlib.suppress(sr.errors.ClosedError, KeyboardInterrupt):
        job(*arguments)


def learn(table: sr.Table, weights: sr.SharedWeights, updates: int) -> None:
    """Cross-entropy for the policy, squared error for the value, and Adam at a falling rate."""
    net, start = dict(weights.pull()), time.perf_counter()
    moments = {name: np.zeros((2, *w.shape), np.float32) for name, w in net.items()}
    for update in range(1, updates + 1):
        batch = table.sample(BATCH, timeout=60)
        *inputs, policies, values = forward(net, batch["board"])
        error = (values - batch["value"]) * (1 - values**2)
        slope, gradients = np.column_stack([policies - batch["policy"], error]) / BATCH, {}
        for n in (2, 1, 0):
            gradients[f"w{n}"], gradients[f"b{n}"] = inputs[n].T @ slope, slope.sum(0)
            slope = (slope @ net[f"w{n}"].T) * (inputs[n] > 0)
        rate = 4e-3 * (1 - update / updates) * (1 - 0.999**update) ** 0.5 / (1 - 0.9**update)
        for name, gradient in gradients.items():
            mean, square = moments[name]
            mean += 0.1 * (gradient + 1e-12 - mean)  # the offset keeps it off slow subnormals
            square += 0.001 * (gradient * gradient - square)
            net[name] = net[name] - rate * mean / (np.sqrt(square) + 1e-8)
        if update % 20 == 0:
            weights.publish(net)
        if update % 1000 == 0:
            print(
                f"{time.perf_counter() - start:5.1f} s  {update:,} updates  {table.added:,} boards"
            )


def opponent(board: Board, random: np.random.Generator) -> int:
    """Wins if it can, or else blocks, or else plays at random."""
    for view in (board, tuple(-mark for mark in board)):
        for move in moves_of(board):
            if outcome(play(view, move)) == -1:
                return move
    return int(random.choice(moves_of(board)))


def record(net: Net, seed: int, games: int = 1000) -> collections.Counter[str]:
    """The network begins every other game."""
    random, results = np.random.default_rng(seed), collections.Counter[str]()
    for game in range(games):
        board, ours = (0,) * 9, game % 2 == 0
        while (result := outcome(board)) is None:
            move = forward(net, np.array(board))[-2].argmax() if ours else opponent(board, random)
            board, ours = play(board, move), not ours
        results["drawn" if not result else "lost" if ours else "won"] += 1
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2, help="processes that play")
    parser.add_argument("--updates", type=int, default=6000, help="of the network")
    parser.add_argument("--losses", type=int, default=50, help="the most to accept, in 1,000 games")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    random, net = np.random.default_rng(args.seed), {}
    for n, (inputs, outputs) in enumerate(itertools.pairwise([27, HIDDEN, HIDDEN, 10])):
        net[f"w{n}"] = np.float32(random.normal(size=(inputs, outputs)) / np.sqrt(inputs))
        net[f"b{n}"] = np.zeros(outputs, np.float32)
    limiter = sr.RateLimiter(48, min_size=500, tolerance=20_000)
    spawn = multiprocess.get_context("spawn")
    refreshed = spawn.RawValue("q")
    with (
        sr.Table(8000, FIELDS, rewritable=["policy", "value"], limiter=limiter) as table,
        sr.SharedWeights(net) as weights,
    ):
        jobs = [(self_play, table, weights, 100 * args.seed + n) for n in range(args.workers)]
        for job in [*jobs, (refresh, table, weights, refreshed)]:
            spawn.Process(target=until_closed, args=job, daemon=True).start()
        learn(table, weights, args.updates)
        for process in multiprocess.active_children():
            process.terminate()
        before, after = record(net, args.seed), record(weights.pull(), args.seed)

    print(f"{refreshed.value:,} targets were refreshed")
    for name, results in (("Untrained", before), ("Trained", after)):
        print(f"{name}: won {results['won']}, drawn {results['drawn']}, lost {results['lost']}")
    good = after["lost"] <= args.losses and after["won"] >= 200
    print("It plays well" if good else "It plays poorly")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
