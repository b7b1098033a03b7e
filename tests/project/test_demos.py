"""Short forms of the demos. They are bounded by steps."""

import json
import sys

import pytest

from tests.helpers import lerobot
from tests.helpers.support import LOGS_AND_SUBTOTALS, ROOT, need, run, succeed


def demo(name, *arguments):
    return [sys.executable, f"demos/{name}_demo.py", *arguments]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["", "--learners 2 --workers 2", "--prioritized --n-step 3 --sample-parallelism 2"]
)
def test_cartpole_is_learnt(tmp_path, options):
    goal = 200 if options else 475
    arguments = (
        "--max-steps",
        600_000,
        "--stop-reward",
        goal,
        "--metrics-json",
        tmp_path / "metrics",
    )
    done = succeed(demo("replay_buffer", *options.split(), *arguments))
    metrics = json.loads((tmp_path / "metrics").read_text())
    assert metrics["solved"] and metrics["reward"] >= goal and done.stderr == ""
    assert {"env_steps", "seconds", "phase_seconds"} <= metrics.keys()
    assert (metrics["updates"] > metrics["main_learner_updates"]) == ("--learners" in options)


@pytest.mark.slow
def test_the_sb3_demo_is_a_plain_script_but_for_two_lines(tmp_path):
    need("stable_baselines3")
    source = (ROOT / "demos/sb3_demo.py").read_text()
    plain = source.replace("shmreplay.integrations.sb3", "stable_baselines3")
    (tmp_path / "plain.py").write_text(plain.replace("AsyncSAC", "SAC").replace(", workers=2", ""))
    for command in (demo("sb3"), [sys.executable, tmp_path / "plain.py"]):
        done = succeed([*command, "--steps", 150])
        assert "mean return after 150 steps" in done.stdout and done.stderr == ""


@pytest.mark.slow
def test_the_main_demo_fails_if_it_falls_short():
    done = run(demo("replay_buffer", "--max-steps", 1200, "--stop-reward", 501))
    assert (done.returncode, "Not solved" in done.stdout) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "most"), [([], 7400), (["--compress"], 700)])
def test_atari(options, most):
    need("ale_py"), need("cv2")
    printed = succeed(demo("atari", "--steps", 1500, *options)).stdout
    per_step = int(printed.split("MiB: ")[1].split()[0].replace(",", ""))
    assert per_step - LOGS_AND_SUBTOTALS / 1500 <= most


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_grpo_scores_every_prompt_despite_kills():
    need("transformers")
    printed = succeed(demo("grpo", "--prompts", 12, "--gain", -1, "--kill"), timeout=590).stdout
    assert "All 12 prompts were scored" in printed and "Kills: 0" not in printed


@pytest.mark.slow
def test_impala():
    need("torch")
    assert succeed(demo("impala", "--stop-reward", 150)).stdout.endswith("\nSolved\n")


@pytest.mark.slow
def test_recurrent():
    need("torch")
    printed = succeed(demo("recurrent", "--workers", 2, "--stop-reward", 40)).stdout
    assert json.loads(printed.splitlines()[-1])["solved"]


@pytest.mark.slow
def test_ppo():
    need("torch")
    assert succeed(demo("ppo", "--stop-reward", 150)).stdout.endswith("\nSolved\n")


@pytest.mark.slow
def test_multi_agent():
    need("torch"), need("mpe2")
    assert "It beats" in succeed(demo("multi_agent", "--updates", 2500, "--gain", 2)).stdout


@pytest.mark.slow
def test_hindsight():
    need("torch")
    results = json.loads(
        succeed(demo("hindsight", "--bits", 15, "--rounds", 60)).stdout.splitlines()[-1]
    )
    assert results["hindsight"] > 0.8 and results["plain"] < 0.2


@pytest.mark.slow
def test_self_play():
    # Runs differ, and this one is short. Most lose under 40 games; an untrained network loses 735.
    printed = succeed(demo("self_play", "--updates", 3000, "--losses", 200)).stdout
    assert "It plays well" in printed and "\n0 targets" not in printed
    done = run(demo("self_play", "--updates", 1))
    assert (done.returncode, "It plays poorly" in done.stdout) == (1, True)


@pytest.mark.slow
def test_offline():
    need("pyarrow")
    assert "The policy learnt" in succeed(demo("offline")).stdout


@pytest.mark.slow
def test_level_replay_beats_new_levels_with_every_seed():
    lines = succeed(demo("level_replay")).stdout.splitlines()[1:]
    failed = [[float(word.strip("%,")) for word in line.split() if "%" in word] for line in lines]
    assert len(failed) == 5 and all(replay < 0.75 * uniform for replay, uniform in failed)


@pytest.mark.slow
def test_the_chunking_policy_succeeds_on_its_own_recording():
    need("torch"), need("mujoco")
    printed = succeed(
        demo("lerobot", "--episodes", 150, "--updates", 1500, "--success", 0.5)
    ).stdout
    assert "The policy succeeds" in printed


@pytest.mark.slow
def test_the_chunking_policy_trains_on_a_folder_with_cameras(tmp_path):
    need("torch")
    printed = succeed(demo("lerobot", lerobot.write(tmp_path, "v2.1"), "--updates", 5)).stdout
    assert "48 rows of 4 episodes, with 2 cameras" in printed and "loss" in printed


@pytest.mark.slow
def test_cartpole_is_solved_though_workers_are_killed():
    assert "Solved" in succeed([sys.executable, "-m", "tests.faults.demo_with_kills"]).stdout
