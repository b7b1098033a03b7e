"""Whatever a state dict holds arrives as what it was, or is refused by name."""

import copy
import io
import warnings

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers.support import need

torch = need("torch")

from shmreplay.integrations.torch import pull_state_dict  # noqa: E402

nn = torch.nn
EVERY_DTYPE = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
DTYPES = sorted((d for d in EVERY_DTYPE if not str(d).startswith("torch.q")), key=str)


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3, 2))


def assert_equal_states(module, other):
    values, others = (list(each.state_dict().values()) for each in (module, other))
    torch.testing.assert_close(values, others, rtol=0, atol=0)


class Holder(nn.Module):
    def __init__(self, tensor):
        super().__init__()
        self.register_buffer("held", tensor)


class WithExtra(nn.Module):
    def __init__(self, extra):
        super().__init__()
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, extra):
        self.extra = extra


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_arrives_bit_for_bit(dtype):
    bytes_ = torch.randint(256, (4096,), dtype=torch.uint8, generator=torch.manual_seed(0))
    bytes_[:256] = torch.arange(256)
    bytes_[256:264] = torch.tensor([1, 0, 0x80, 0x7F, 1, 0, 0xF0, 0x7F])  # signalling NaNs
    if dtype is torch.bool:
        bytes_ %= 2
    for_module, for_pull = torch.zeros_like(bytes_), torch.zeros_like(bytes_)
    with sr.SharedWeights(Holder(torch.zeros_like(bytes_).view(dtype)).state_dict()) as weights:
        weights.publish({"held": bytes_.view(dtype)})
        assert pull_state_dict(weights, Holder(for_module.view(dtype)))
        weights.pull(into={"held": for_pull.view(dtype)})
    assert torch.equal(for_module, bytes_) and torch.equal(for_pull, bytes_)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e5m2fnuz"])
def test_floats_that_numpy_lacks_pass_between_pytorch_jax_and_numpy(name):
    of_jax, of_torch = getattr(need("ml_dtypes"), name), getattr(torch, name)
    tensor = torch.arange(256, dtype=torch.uint8).view(of_torch)
    array = np.arange(256, dtype=np.uint8).view(of_jax)
    expected = tensor.float().numpy()
    for published in (tensor, array):
        with sr.SharedWeights({"w": published, "one": published[7]}) as weights:
            np.testing.assert_array_equal(weights.pull()["w"], expected, strict=True)
            for make in (lambda a: np.zeros(a.shape, "f4"), lambda a: torch.zeros(a.shape)):
                into = weights.pull(into={"w": make(array), "one": make(array[7])})
                np.testing.assert_array_equal(into["w"], expected)
                assert float(into["one"]) == expected[7]
            into = weights.pull(into={"w": np.zeros_like(array), "one": np.zeros((), of_jax)})
            assert into["w"].tobytes() == array.tobytes()
            with pytest.raises(sr.errors.InputError, match=f"into.w: expected {name}, got uint"):
                bits = np.zeros(array.shape, f"u{array.itemsize}")
                weights.pull(into={"w": bits, "one": into["one"]})


def test_a_dtype_without_numbers_in_numpy_is_pulled_only_into_tensors():
    with sr.SharedWeights({"w": torch.zeros(2, dtype=torch.uint8).view(torch.bits8)}) as weights:
        with pytest.raises(sr.errors.InputError, match="^w: NumPy has no bits8"):
            weights.pull()
        with pytest.raises(sr.errors.InputError, match="^w: expected bits8 values, got uint8"):
            weights.publish({"w": np.zeros(2, np.uint8)})


@pytest.mark.slow
def test_jax_parameters_are_shared_as_they_are():
    jax = need("jax")
    params = {"dense": {"kernel": jax.numpy.ones((2, 2), "bfloat16"), "bias": jax.numpy.ones(2)}}
    with sr.SharedWeights(params) as weights:
        weights.publish(jax.tree.map(lambda leaf: leaf * 3, params))
        pulled = weights.pull()
        assert jax.tree.structure(pulled) == jax.tree.structure(params)
        assert all((leaf == 3).all() for leaf in jax.tree.leaves(pulled))
        with pytest.raises(sr.errors.InputError, match="expected a NumPy array or a CPU tensor"):
            weights.pull(into=params)


@pytest.mark.parametrize(
    "extra",
    [
        *(3, 0.5, True, [1, 2], (0.5, 1.5), [], {}, np.float32(2), np.arange(3), torch.ones(2)),
        {"step": 7, "inner": {"scale": torch.ones(2, dtype=torch.bfloat16), 0: 1j}},
    ],
    ids=repr,
)
def test_extra_state_arrives_as_what_it_was(extra):
    worker = nn.Sequential(WithExtra(None))
    with sr.SharedWeights(nn.Sequential(WithExtra(extra)).state_dict()) as weights:
        assert pull_state_dict(weights, worker)
    assert repr(worker[0].extra) == repr(extra)


def odd_values():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quantized = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    sparse = [torch.eye(2).to_sparse(), torch.eye(2).bfloat16().to_sparse()]
    others = ["text", None, io.BytesIO(), torch.qint8, [1, 0.5], [torch.ones(1)], [[1], [2]]]
    return [quantized, *sparse, torch.ones(2, device="meta"), *others]


@pytest.mark.parametrize("value", odd_values(), ids=lambda value: type(value).__name__)
def test_other_state_is_refused_by_name(value):
    worker = nn.Sequential(WithExtra(0))
    with (
        pytest.raises(sr.errors.InputError, match=r"^0\._extra_state: "),
        sr.SharedWeights(nn.Sequential(WithExtra(value)).state_dict()) as weights,
    ):
        pull_state_dict(weights, worker)
    assert worker[0].extra == 0


class HasAModule(nn.Module):
    """Its own submodule has the name that DDP gives to what it wraps."""

    def __init__(self, seed):
        super().__init__()
        self.module = network(seed)
        self.add_module("3", nn.Linear(3, 2))


@pytest.fixture
def process_group():
    store = torch.distributed.HashStore()
    need("torch.testing._internal.distributed.fake_pg")  # a backend that opens no socket
    torch.distributed.init_process_group("fake", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.slow
@pytest.mark.parametrize("make", [network, HasAModule])
def test_wrappers_on_either_side_are_seen_through(make, process_group):
    ddp = nn.parallel.DistributedDataParallel

    def in_part(wrap):
        def wrap_a_part(module):
            module.add_module("3", wrap(module.get_submodule("3")))
            return module

        return wrap_a_part

    wrappers = [lambda m: m, torch.compile, ddp, lambda m: torch.compile(ddp(m))]
    wrappers += [lambda m: ddp(torch.compile(m)), in_part(torch.compile)]
    if make is network:
        wrappers.append(in_part(ddp))
    for wrap_learner in wrappers:
        for wrap_worker in wrappers:
            learner, worker = wrap_learner(make(0)), wrap_worker(make(1))
            with sr.SharedWeights(learner.state_dict()) as weights:
                assert pull_state_dict(weights, worker)
            assert_equal_states(worker, learner)


def test_only_a_loose_pull_leaves_keys_as_they_are():
    learner, worker = network(0), network(1)
    before = copy.deepcopy(worker)
    adapter = {key: value for key, value in learner.state_dict().items() if key[0] == "3"}
    with sr.SharedWeights(adapter) as weights:
        for _ in range(2):
            with pytest.raises(sr.errors.InputError, match="lack the module's '0.weight'.*strict"):
                pull_state_dict(weights, worker)
            assert pull_state_dict(weights, worker, strict=False)
        assert not pull_state_dict(weights, worker, strict=False)
    assert_equal_states(worker[3], learner[3])
    assert_equal_states(worker[:3], before[:3])


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lora": torch.ones(1)}, "the module lacks the published 'lora'"),
        ({"3.bias": torch.ones(3)}, r"3.bias: the module has the shape \(2,\)"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(change, message, strict):
    worker = network(1)
    with sr.SharedWeights(network(0).state_dict() | change) as weights:
        with pytest.raises(sr.errors.InputError, match=message) as raised:
            pull_state_dict(weights, worker, strict=strict)
        assert isinstance(raised.value, RuntimeError)
    assert_equal_states(worker, network(1))


def test_modules_that_load_in_their_own_way_still_do():
    learner = nn.Linear(3, 2)

    def rename(module, state, *_):
        state["weight"], state["bias"] = state.pop("w"), state.pop("b")

    renaming, lazy, double = nn.Linear(3, 2), nn.LazyLinear(2), nn.Linear(3, 2).double()
    renaming.register_load_state_dict_pre_hook(rename)
    with sr.SharedWeights({"w": learner.weight, "b": learner.bias}) as weights:
        pull_state_dict(weights, renaming)
        with pytest.raises(sr.errors.InputError, match="lacks the published 'w', 'b'"):
            pull_state_dict(weights, nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)))
    with sr.SharedWeights(learner.state_dict()) as weights:
        assert pull_state_dict(weights, lazy) and pull_state_dict(weights, double)
    for worker in (renaming, lazy, double.float()):
        assert_equal_states(worker, learner)


def test_a_module_is_filled_in_place_whatever_its_tensors_are_like():
    learner = network(0)
    with torch.inference_mode():
        for_inference = network(1)
    with sr.SharedWeights(learner.state_dict()) as weights:
        for worker in (for_inference, network(1).to(memory_format=torch.channels_last)):
            addresses = [value.data_ptr() for value in worker.parameters()]
            assert pull_state_dict(weights, worker)
            assert [value.data_ptr() for value in worker.parameters()] == addresses
            assert_equal_states(worker, learner)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autograd_learns_that_the_weights_have_changed(dtype):
    worker = nn.Linear(2, 2, dtype=dtype)
    loss = worker(torch.ones(1, 2, dtype=dtype, requires_grad=True)).sum()
    with sr.SharedWeights(nn.Linear(2, 2, dtype=dtype).state_dict()) as weights:
        pull_state_dict(weights, worker)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_other_weights_of_the_same_version_are_loaded():
    worker = network(2)
    for seed in (0, 1):
        with sr.SharedWeights(network(seed).state_dict()) as weights:
            assert pull_state_dict(weights, worker)
        assert_equal_states(worker, network(seed))
