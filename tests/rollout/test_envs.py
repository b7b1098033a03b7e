"""Only true steps are stored, whatever an env or a policy does with its arrays and its resets."""

import contextlib
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr
from shmreplay.errors import InputError, ShmReplayWarning
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from tests.helpers.envs import NUMBER, Counter, Simulator, run_by_hand
from tests.helpers.support import contents, need, until
from tests.replay.test_vector import Witness, cartpole

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


def halves(*shape):
    return np.full((*shape, 1), 0.5, np.float32)


def assert_counts(buffer, rows=None):
    held = contents(buffer)
    assert len(held["obs"]) == rows if rows is not None else held["terminated"].any()
    assert (held["action"] == 0.5).all() and (held["next_obs"] == held["obs"] + 1).all()
    assert (held["terminated"] == (held["next_obs"][:, 0] == 3)).all()
    assert not buffer.stats()["broken_links"]
    return held


@pytest.fixture
def buffer(make):
    return make(100_000, NUMBER, NUMBER)


def fill_by_pool(buffer, make_env, make_policy, rows=200, **options):
    with sr.RolloutPool(buffer, make_env, make_policy, **options) as pool:
        until(
            lambda: (
                pool.check()
                or sum(s["rows"] >= rows for s in buffer.stats()["slots"])
                == options.get("workers", 1)
            )
        )
    return pool.episodes()


class Meddler:
    """A policy that returns one array for ever, and scribbles on its observation."""

    def __init__(self, shape=(), extras=False):
        self.action, self.extras = halves(*shape), extras

    def __call__(self, obs):
        seen = obs + 0
        obs += 50
        return (self.action, {"seen": seen}) if self.extras else self.action


def test_collect(buffer):
    for episode in sr.collect(Counter(), Meddler(), episodes=2):
        buffer.writer().add_episode(episode)
    assert_counts(buffer, 6)


@pytest.mark.parametrize("envs", [1, 2, *AutoresetMode])
def test_the_pool(make, envs):
    buffer = make(100_000, NUMBER, NUMBER, extras={"seen": NUMBER})
    own = isinstance(envs, int)
    reports = fill_by_pool(
        buffer,
        Counter if own else lambda: SyncVectorEnv([Counter] * 2, copy=False, autoreset_mode=envs),
        lambda _: Meddler(() if envs == 1 else (2,), extras=True),
        envs_per_worker=envs if own else 1,
    )
    held = assert_counts(buffer)
    assert (held["extras"]["seen"] == held["obs"]).all() and set(reports) == {(0, 3, 3)}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_vector_wrapper(buffer, mode):
    inner = SyncVectorEnv([Counter] * 2, copy=False, autoreset_mode=mode)
    envs, actions = VectorWriteToBuffer(inner, buffer), halves(2)
    envs.reset()
    for _ in range(12):
        envs.step(actions)
    assert_counts(buffer, 18 if mode is AutoresetMode.NEXT_STEP else 24)
    assert type(inner.envs[0]) is Counter


class ResetsAtOnce(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            info = {"final_observation": obs.copy()}
            obs, _ = self.env.reset()
        return obs, reward, terminated, truncated, info


class ResetsNext(gym.Wrapper):
    def step(self, action):
        if self.unwrapped.state[0] == 3:
            return self.env.reset()[0], 0.0, False, False, {}
        return self.env.step(action)


@pytest.mark.parametrize(
    ("wrap", "options", "rows"),
    [
        (gym.wrappers.Autoreset, {}, 9),
        (lambda env: gym.wrappers.ClipReward(gym.wrappers.Autoreset(env), 0.5), {}, 9),
        (ResetsAtOnce, {}, 12),
        (ResetsNext, {"autoreset_mode": "NextStep"}, 9),
        (ResetsNext, {}, 9),
    ],
)
def test_a_single_env_that_resets_itself(buffer, wrap, options, rows):
    env, action = WriteToBuffer(wrap(Counter()), buffer, **options), halves()
    env.reset()
    for _ in range(12):
        env.step(action)
    assert_counts(buffer, rows)
    assert "reset" not in vars(env.unwrapped)


def test_steps_past_a_time_limit_are_stored(buffer):
    env = WriteToBuffer(gym.wrappers.TimeLimit(Counter(), 1), buffer)
    env.reset()
    for _ in range(5):
        env.step(halves())
    held = contents(buffer)
    assert held["obs"].ravel().tolist() == [0, 1, 2, 3, 4] and held["truncated"].all()


@pytest.mark.parametrize("mode", [None, "Disabled"])
def test_a_step_past_an_end_that_could_be_a_reset_is_stored(buffer, mode):
    env = WriteToBuffer(Counter(), buffer, autoreset_mode=mode)
    env.reset()
    doubt = pytest.warns(ShmReplayWarning, match="own reset.*autoreset_mode=")
    with contextlib.nullcontext() if mode else doubt:
        for _ in range(5):
            env.step(halves())
    assert contents(buffer)["obs"].ravel().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_extras_that_are_rewritable_may_be_left_out(make):
    buffer = make(100_000, NUMBER, NUMBER, extras={"later": NUMBER}, rewritable=["extras.later"])
    fill_by_pool(buffer, Counter, lambda _: Meddler())
    envs = VectorWriteToBuffer(SyncVectorEnv([Counter] * 2), buffer)
    envs.reset(), envs.step(halves(2))
    assert not assert_counts(buffer)["extras"]["later"].any()


def test_a_wrapper_that_forgets_the_final_observations_is_refused(buffer):
    class Shifted(gym.vector.VectorWrapper):
        def step(self, actions):
            obs, *rest = self.env.step(actions)
            return obs + 50, *rest

    envs = VectorWriteToBuffer(
        Shifted(SyncVectorEnv([Counter] * 2, autoreset_mode="SameStep")), buffer
    )
    envs.reset(), envs.step(halves(2)), envs.step(halves(2))
    with pytest.raises(InputError, match="changes its observations but not infos"):
        envs.step(halves(2))
    envs = VectorWriteToBuffer(gym.wrappers.vector.ClipReward(envs.unwrapped, 0, 2), buffer)
    buffer.clear(), envs.reset(), [envs.step(halves(2)) for _ in range(6)]
    assert_counts(buffer, 12)


def test_a_spoiled_final_observation_is_said_aloud(buffer):
    envs = SyncVectorEnv([Counter] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.warns(ShmReplayWarning, match="reuses its array") as caught:
        run_by_hand(envs, buffer.vector_writer(envs), 9, lambda: halves(2))
    assert len(caught) == 1


@pytest.mark.parametrize("link", ["obs", "flags"])
@pytest.mark.parametrize("every", [1, 7], ids=["rescaled at each add", "now and then"])
@pytest.mark.parametrize("shift", [0, -0.01])
def test_a_declared_mode_is_believed(shift, every, link):
    log = []
    envs = SyncVectorEnv([lambda: Witness(gym.make("CartPole-v1"), log)] * 3)
    with sr.ReplayBuffer.from_env(envs, 999) as buffer:
        writer = buffer.vector_writer(envs, link=link)
        run_by_hand(envs, writer, 100, lambda: [0, 0, 0], lambda x, t: x / (1 + t // every), shift)
        assert len(buffer) == len(log) == 273 and (contents(buffer)["reward"] > 0.9).all()
        assert bool(buffer.stats()["broken_links"]) == (link == "obs")


REPORTS = {
    "final_obs": lambda final: {"final_obs": final},
    "the older name": lambda final: {"final_observation": final, "_final_observation": [True] * 2},
    "a list of infos": lambda final: [{"terminal_observation": row} for row in final],
}


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize("mode", [None, "same_step"])
@pytest.mark.parametrize("form", REPORTS)
def test_final_observations_in_every_form(buffer, form, mode, tensors):
    envs = Simulator(report=REPORTS[form], cast=need("torch").tensor if tensors else np.copy)
    run_by_hand(envs, buffer.vector_writer(envs, autoreset_mode=mode), 9, lambda: halves(2))
    assert_counts(buffer, 18)


@pytest.mark.slow
def test_a_pool_on_a_simulator_of_tensors(buffer):
    torch = need("torch")
    make_env = functools.partial(Simulator, report=REPORTS["the older name"], cast=torch.tensor)
    reports = fill_by_pool(buffer, make_env, lambda _: lambda obs: torch.full_like(obs, 0.5))
    assert_counts(buffer)
    assert set(reports) == {(0, 3, 3)}


@pytest.mark.parametrize("form", ["list", "batch"])
def test_nested_final_observations(form):
    log = []
    envs = SyncVectorEnv([lambda: Witness(cartpole(True), log)] * 3, autoreset_mode="SameStep")

    class Batched(gym.vector.VectorWrapper):
        def step(self, actions):
            *result, infos = self.env.step(actions)
            finals = [step[3] for step in log[-3:]]
            batch = {"pole": np.array([f["pole"] for f in finals])}
            batch["cart"] = (np.array([f["cart"][0] for f in finals]),)
            return *result, {"final_observation": batch} if infos else {}

    envs = gym.wrappers.vector.DictInfoToList(envs) if form == "list" else Batched(envs)
    with sr.ReplayBuffer.from_env(envs, 999) as buffer:
        run_by_hand(envs, buffer.vector_writer(envs), 40, lambda: [0, 1, 0])
        stored = contents(buffer)["next_obs"]["cart"][0]
        assert stored.tolist() == [step[3]["cart"][0].tolist() for step in log]


def test_a_supposed_reset_that_ends_an_episode_is_refused_before_a_false_row(buffer):
    obs, ended = np.float32([[0], [0]]), np.ones(2, bool)
    step = obs, halves(2), np.ones(2), obs.copy(), ended, ~ended, {}
    with buffer.vector_writer(Simulator()) as writer:
        writer.add_step(*step)
        with pytest.raises(InputError, match="is no reset.*autoreset_mode="):
            writer.add_step(*step)
    assert not len(buffer)


def test_rewarded_resets_of_an_undeclared_env_are_left_out_with_a_warning(buffer):
    envs = Simulator(same_step=False, reward=0.0)
    with pytest.warns(ShmReplayWarning, match="had a reward.*autoreset_mode=") as caught:
        run_by_hand(envs, buffer.vector_writer(envs), 12, lambda: halves(2), shift=1)
    assert_counts(buffer, 18)
    assert len(caught) == 1


def test_an_undeclared_reset_in_the_same_step_is_refused_before_a_false_row(buffer):
    envs = Simulator()
    with buffer.vector_writer(envs) as writer:
        for _ in range(2):  # it stays refused
            with pytest.raises(InputError, match="first observation.*no reset.*autoreset_mode="):
                run_by_hand(envs, writer, 9, lambda: halves(2))
    assert_counts(buffer, 4)


def test_the_first_observation_is_that_of_the_latest_reset_by_hand(buffer):
    envs = Simulator()
    with buffer.vector_writer(envs) as writer:
        run_by_hand(envs, writer, 1, lambda: halves(2), lambda obs, t: obs + 10)
        writer.end_episode()
        with pytest.raises(InputError, match="first observation"):
            run_by_hand(envs, writer, 9, lambda: halves(2))
    assert_counts(buffer, 6)


def test_an_undeclared_reset_in_the_same_step_is_said_aloud(buffer):
    """Its episodes start in different places, so the data cannot show the reset."""
    envs = Simulator()

    def first_start_differs(obs, t):
        return obs + 10 if t < 2 else obs

    with pytest.warns(ShmReplayWarning, match="real step.*are false.*autoreset_mode="):
        run_by_hand(envs, buffer.vector_writer(envs), 9, lambda: halves(2), first_start_differs)


def test_a_rewarded_reset_is_not_refused_where_episodes_end_as_they_start(buffer):
    envs = Simulator(same_step=False)
    with pytest.warns(ShmReplayWarning, match="had a reward"):
        writer = buffer.vector_writer(envs)
        run_by_hand(envs, writer, 8, lambda: halves(2), lambda obs, t: obs % 3, shift=1)
    assert contents(buffer)["next_obs"][::2, 0].tolist() == [1, 2, 0] * 2


def test_a_guess_is_checked_or_said_aloud(buffer):
    envs = Simulator(same_step=False)
    run_by_hand(envs, buffer.vector_writer(envs), 12, lambda: halves(2))
    envs = Simulator(same_step=False, reward=0.0)  # a step looks like a reset
    run_by_hand(envs, buffer.vector_writer(envs, autoreset_mode="NextStep"), 12, lambda: halves(2))
    for steps in (12, 3):
        with (
            pytest.warns(ShmReplayWarning, match="autoreset_mode="),
            buffer.vector_writer(envs) as w,
        ):
            run_by_hand(envs, w, steps, lambda: halves(2))
            w.end_episode()
    assert_counts(buffer, 60)


def test_metadata_that_other_envs_wrote_is_not_taken_for_a_declaration(buffer, monkeypatch):
    monkeypatch.setitem(gym.vector.VectorEnv.metadata, "autoreset_mode", AutoresetMode.NEXT_STEP)
    envs = Simulator(report=REPORTS["final_obs"])
    envs.metadata = gym.vector.VectorEnv.metadata
    run_by_hand(envs, buffer.vector_writer(envs), 9, lambda: halves(2))
    envs.metadata = dict(envs.metadata)
    with pytest.raises(InputError, match="metadata says NextStep.*autoreset_mode="):
        run_by_hand(envs, buffer.vector_writer(envs), 9, lambda: halves(2))
    assert_counts(buffer, 22)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("option", ["life_loss_info", "episodic_life"])
def test_lost_lives_in_atari(option, mode):
    envs = need("ale_py.vector_env").AtariVectorEnv(
        "breakout", 1, autoreset_mode=mode, **{option: True}
    )
    with sr.ReplayBuffer.from_env(envs, 500) as buffer:
        run_by_hand(envs, buffer.vector_writer(envs), 400, lambda: np.ones(1, int))
        held = contents(buffer)
    resets = (
        0
        if mode == "SameStep"
        else 3
        if option == "life_loss_info"
        else held["terminated"][:-1].sum()
    )
    assert len(held["obs"]) == 400 - resets and held["terminated"].sum() > 12
    assert (held["obs"][:, 1:] == held["next_obs"][:, :-1]).all()


def assert_cartpole(held):
    """The cart moves by its velocity, and its velocity in the action's direction."""
    np.testing.assert_allclose(held["next_obs"][:, 0], held["obs"][:, :2] @ [1, 0.02], atol=1e-5)
    assert ((held["next_obs"][:, 1] > held["obs"][:, 1]) == held["action"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["whole", "partial", "wrapped", "seeded"])
def test_envpool(kind):
    need("envpool")

    def make_env(seed=42):
        import envpool

        size = 2 if kind == "partial" else 4
        envs = envpool.make("CartPole-v1", "gymnasium", num_envs=4, batch_size=size, seed=seed)
        return gym.wrappers.vector.ClipReward(envs, 0, 1) if kind == "wrapped" else envs

    def make_policy(info):
        random, rows = np.random.default_rng(info.seed), info.num_envs
        return lambda obs: (random.integers(2, size=rows), {"x": obs[:, 0]})

    factory = (lambda seed: make_env(seed)) if kind == "seeded" else make_env
    with sr.ReplayBuffer.from_env(make_env(), 10**6, extras={"x": np.float32}) as buffer:
        reports = fill_by_pool(buffer, factory, make_policy, workers=2, seed=0)
        assert_cartpole(held := contents(buffer))
        assert (held["extras"]["x"] == held["obs"][:, 0]).all()
        assert len(np.unique(held["obs"], axis=0)) == len(buffer)
        assert (
            all(r.total_reward == r.length for r in reports) and not buffer.stats()["broken_links"]
        )


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_pool_on_some_atari_games_at_a_time(mode):
    def make_env():
        from ale_py.vector_env import AtariVectorEnv

        options = {"max_num_frames_per_episode": 200, "noop_max": 0, "autoreset_mode": mode}
        return AtariVectorEnv("pong", 4, batch_size=2, **options)

    need("ale_py")
    with sr.ReplayBuffer.from_env(make_env(), 5000, frame_stack=4) as buffer:
        reports = fill_by_pool(buffer, make_env, lambda _: lambda obs: np.zeros(len(obs), int), 500)
        held = contents(buffer)
        assert (held["obs"][:, 1:] == held["next_obs"][:, :-1]).all()
        assert {r.length for r in reports} == {50} == set(map(len, buffer.sample_episodes(20)))


@pytest.mark.slow
@pytest.mark.parametrize("asks", ["info", "names"])
def test_a_factory_that_asks_gets_the_workers_index_and_seed(make, asks):
    def tagged(index, *, seed):
        space = gym.spaces.Box(0, 2**31, (2,), np.int64)
        return gym.wrappers.TransformObservation(
            Counter(), lambda _: np.array([index, seed]), space
        )

    factory = tagged if asks == "names" else lambda info: tagged(info.index, seed=info.seed)
    with sr.ReplayBuffer.from_env(tagged(0, seed=0), 10**6, extras={"seed": np.int64}) as buffer:

        def make_policy(info):
            return lambda obs: (halves(2), {"seed": info.seed + np.arange(2)})

        fill_by_pool(buffer, factory, make_policy, workers=2, envs_per_worker=2)
        held = contents(buffer)
        assert (
            set(held["obs"][:, 0]) == {0, 1} and (held["obs"][:, 1] == held["extras"]["seed"]).all()
        )
        with pytest.raises(InputError, match="make_env: .* needs .'a', 'b'."):
            sr.RolloutPool(buffer, lambda a, b: None, make_policy)


@pytest.mark.slow
def test_a_resumed_run_gathers_new_experience(tmp_path):
    def first_new_observation(buffer):
        before = len(buffer)
        fill_by_pool(
            buffer, lambda: gym.make("CartPole-v1"), lambda _: lambda obs: 0, before + 9, seed=0
        )
        return contents(buffer)["obs"][before].tolist()

    firsts = []
    for _ in range(2):
        with sr.ReplayBuffer.from_env(gym.make("CartPole-v1"), 10**6) as buffer:
            firsts.append(first_new_observation(buffer))
            buffer.save(tmp_path / "file")
    with sr.ReplayBuffer.load(tmp_path / "file") as buffer:
        assert firsts[0] == firsts[1] != first_new_observation(buffer)


def test_collect_names_a_bad_env_or_seed():
    with pytest.raises(InputError, match="^env: expected an Env"):
        sr.collect("CartPole-v1", Meddler(), steps=1)
    with pytest.raises(InputError, match="^seed"):
        sr.collect(Counter(), Meddler(), steps=1, seed=-1)
