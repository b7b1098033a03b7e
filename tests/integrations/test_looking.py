"""Looking at data: `episodes` and `show`, a notebook's summary, and time spent waiting."""

import json
import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import shmreplay as sr
from shmreplay.cli import _images, main
from tests.helpers import boards
from tests.helpers.support import need, until, waiting


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return command


def add_episode(writer, rewards, terminated, truncated, observe=lambda t: t):
    for t, reward in enumerate(rewards):
        flags = (t + 1 == len(rewards) and flag for flag in (terminated, truncated))
        writer.add_transition(observe(t), t % 2, reward, observe(t + 1), *flags)


@pytest.fixture
def played(make):
    buffer = make(9, Discrete(9), Discrete(2), limiter=sr.RateLimiter(1))
    with buffer.writer() as writer:
        add_episode(writer, [1, 1, 1, 1], True, False)
        add_episode(writer, [-2, 0.5, 0, 0], False, True)
        add_episode(writer, [9, 9], False, False)
    return buffer


def test_episodes_are_listed_alike_from_a_live_buffer_and_its_checkpoint(played, command):
    before = played.stats()
    played.save("saved")
    for source in (played.name, "saved", "./saved"):
        assert [line.split() for line in command("episodes", source).splitlines()] == [
            ["ID", "LENGTH", "RETURN", "START", "END"],
            ["1", "3", "3", "lost", "terminated"],
            ["4", "4", "-1.5", "held", "truncated"],
            ["8", "2", "18", "held", "none"],
        ]
    assert played.stats() == before


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--sort return", [8, 1, 4]),
        ("--sort return --reverse --limit 1", [4]),
        ("--sort length --limit 2", [4, 1]),
        ("--reverse", [8, 4, 1]),
        ("--limit 0", []),
    ],
)
def test_episodes_are_sorted_and_limited(played, command, options, ids):
    listed = json.loads(command("episodes", played.name, "--json", *options.split()))
    assert [episode["id"] for episode in listed] == ids


def test_a_return_that_is_no_number_is_null_in_json(make, command):
    add_episode((buffer := make(9, Discrete(9), Discrete(2))).writer(), [np.nan], True, False)
    assert json.loads(command("episodes", buffer.name, "--json"))[0]["total_reward"] is None


def test_text_is_printed_without_its_control_characters(command):
    with sr.Table(9, {"turn": {"text": str}, "blob": bytes}, heap_bytes=4096) as table:
        table.writer().add_batch({"turn": {"text": ["Hi\nthere", "\x1b[2J"]}, "blob": [b"", b"ab"]})
        table.save("saved")
    assert command("episodes", "saved") == "ID  LENGTH  START  END\n0   2       held   none\n"
    assert "whose rows have no reward" in command("episodes", "saved", "--sort", "return", status=1)
    printed = command("show", "saved")
    assert "  turn.text: Hi\n    there\n" in printed and r"turn.text: \x1b[2J" in printed
    assert "blob: 2 bytes" in printed and "wrote" not in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0"], "not held"),
        (["-o", "film.gif"], "no images"),
        (["-o", "notes.txt"], "expected one of .png"),
        (["--fields", "other"], "other"),
    ],
)
def test_what_cannot_be_shown_is_refused(played, command, arguments, message):
    assert message in command("show", played.name, *arguments, status=1)


@pytest.mark.slow
def test_an_episode_is_drawn_and_filmed(make, command, tmp_path):
    image, av, _ = need("PIL.Image"), need("av"), need("matplotlib")
    cameras = Dict(front=Box(0, 255, (2, 21, 31), np.uint8), wrist=Box(0, 1, (16, 16, 3)))
    space = Tuple([cameras, Box(-99, 99, (3,)), Box(-99, 99, (40,))])
    buffer = make(200, space, Discrete(2))

    def observe(t):
        front = np.stack([np.zeros((21, 31)), np.full((21, 31), 3 * t)])
        return {"front": front, "wrist": np.ones((16, 16, 3))}, np.full(3, t), np.full(40, t)

    with buffer.writer() as writer:
        add_episode(writer, np.ones(70), True, False, observe)
        add_episode(writer, np.ones(2), False, False, observe)
    printed = command("show", buffer.name)
    assert printed == "episode 0: 70 steps, return 70, terminated\nwrote episode-0.png\n"
    assert image.open("episode-0.png").size == (1000, 80 + 6 * 160)
    command("show", buffer.name, 71, "--fields", "reward", "obs.1", "-o", "two.svg")
    assert "obs.1" in (text := (tmp_path / "two.svg").read_text()) and "action" not in text
    for name in ("film.gif", "film.mp4"):
        command("show", buffer.name, 5, "-o", name)
        with av.open(name) as film:
            shades = [frame.to_ndarray(format="rgb24")[50, 50, 0] for frame in film.decode(video=0)]
        np.testing.assert_allclose(shades, 3 * np.arange(70), atol=5)
    assert "missing" in command("show", buffer.name, "-o", "missing/film.mp4", status=1)


@pytest.mark.parametrize(
    ("shape", "stack", "expected"),
    [
        ((20, 30), None, [0, 0, 0]),
        ((20, 30, 3), None, [0, 1, 2]),
        ((20, 30, 3), 3, [2, 2, 2]),
        ((20, 30, 4), None, [3, 3, 3]),
        ((3, 20, 30), 1, [0, 1, 2]),
        ((9, 20, 30), 3, [6, 7, 8]),
        ((2, 20, 30, 3), 2, [3, 4, 5]),
    ],
)
def test_the_newest_frame_of_a_stack_is_shown(shape, stack, expected):
    channels = [1 if size > 9 else size for size in shape]
    images = np.zeros((1, *shape), np.uint8) + np.arange(np.prod(channels)).reshape(channels)
    frames = _images.frames(images.astype(np.uint8), stack)
    assert _images.is_image(shape) and frames.shape == (1, 20, 30, 3)
    assert frames[0, 0, 0].tolist() == expected


def test_a_notebook_shows_a_summary():
    with sr.Table(64, {"<score>": np.float32}, eviction="lowest", rank="<score>") as table:
        table.writer().add({"<score>": 1})
        text = " ".join(ElementTree.fromstring(table._repr_html_().replace("<br>", " ")).itertext())
        assert all(part in text for part in (table.name, "1 of 64 rows", "<score> float32 ()"))
    assert table._repr_html_() is None


def test_stats_and_top_show_which_side_waits(table, command):
    table = table(limiter=sr.RateLimiter(1, tolerance=0))
    assert table.stats()["writers_waiting"] is None
    boards.fill(table, 4).sample(1)
    adding = threading.Thread(target=boards.fill, args=(table, 1))
    adding.start()
    until(lambda: waiting(table, "learners") and table.stats()["writers_waiting"] > 0.6)
    assert table.stats()["learners_waiting"] == 0
    screen = command("top", table.name, "--count", 1, "--interval", 0.2)
    writers, learners = screen.split("waiting: writers ")[1].split("%, learners ")
    assert int(writers) > 50 and learners.startswith("0%")
    table.sample(9)
    adding.join()
