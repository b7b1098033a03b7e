"""Files of every format version still open whole."""

import gzip

import pytest

import shmreplay as sr

from . import rows
from .support import ROOT, assert_frequencies, assert_same, contents

OPENERS = {
    "checkpoint": sr.ReplayBuffer.load,
    "recording": sr.offline.load_parquet,
    "segment": lambda path: sr.ReplayBuffer.attach(path.name, directory=path.parent),
}


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/fixtures/*.gz")), ids=lambda path: path.stem
)
def test_fixture(tmp_path, fixture):
    (tmp_path / "file").write_bytes(gzip.decompress(fixture.read_bytes()))
    with OPENERS[fixture.stem.split("-")[0]](tmp_path / "file") as buffer:
        full = fixture.stem.endswith("full")
        assert_same(contents(buffer), rows.stream(1, 27 if full else 20, 60))
        assert {len(episode) for episode in buffer.sample_episodes(40)} == {2, 12}
        if full:
            codes = rows.codes(1, 27, 60)
            assert_frequencies(buffer.sample(9000)["action"], codes, (1 + codes % 5) ** 0.5)
        rows.check_everything(rows.fill(buffer, 30, 2))
