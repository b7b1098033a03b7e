import numpy as np
import pytest

import shmreplay as sr
from tests.helpers import rows
from tests.helpers.support import need

torch = need("torch")

from shmreplay.integrations.torch import ReplayDataset, pull_state_dict, tensor_batches, to_tensors  # noqa: E402


def test_tensors_share_the_batchs_memory(make):
    buffer = rows.fill(make(alpha=1), 64)
    tensors = to_tensors(batch := buffer.sample(9))
    assert all(tensors[key].data_ptr() == batch[key].ctypes.data for key in batch)
    assert buffer.update_priorities(tensors["ids"], torch.ones(9, requires_grad=True)) == 9


def test_batches_go_to_a_device_but_their_ids_do_not(make):
    buffer = rows.fill(make(), 64)
    batches = list(tensor_batches(buffer, 4, device="meta", length=3, count=2))
    assert [(b["obs"].device.type, b["ids"].device.type) for b in batches] == [("meta", "cpu")] * 2
    if torch.cuda.is_available():
        for batch in tensor_batches(buffer, 4, device="cuda", count=5):
            rows.check({key: value.cpu().numpy() for key, value in batch.items()})
    else:
        with pytest.raises(sr.errors.InputError, match="no CUDA device"):
            tensor_batches(buffer, 4, device="cuda")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_draw_different_rows(make, method):
    dataset = ReplayDataset(rows.fill(make(1000), 1000), 16, count=7)
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=2, multiprocessing_context=method
    )
    batches = [{key: value.numpy() for key, value in batch.items()} for batch in loader]
    assert len(np.unique([batch["ids"] for batch in batches], axis=0)) == len(batches) == 7
    rows.check(batches[-1])


def test_a_callable_beta_is_asked_where_the_loader_runs(make):
    buffer, schedule = rows.fill(make(2, alpha=1), 2), [0]
    buffer.update_priorities([0, 1], [1, 4])
    dataset = ReplayDataset(buffer, 64, beta=lambda: schedule[0], count=3)
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1)
    for batch in loader:
        assert batch["weights"].min().item() == pytest.approx(0.25 ** schedule[0])
        schedule[0] += 0.5


def test_state_dicts():
    learner, worker = (
        torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).bfloat16()
        for _ in range(2)
    )
    with sr.SharedWeights(learner.state_dict()) as weights:
        assert [pull_state_dict(weights, worker) for _ in range(2)] == [True, False]
        learner(torch.rand(5, 3).bfloat16())
        weights.publish(learner.state_dict())
        assert pull_state_dict(weights, worker)
    torch.testing.assert_close(worker.state_dict(), learner.state_dict(), rtol=0, atol=0)
