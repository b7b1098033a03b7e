"""A table in a file reads from the disk little more than it returns."""

import sys

import pytest

from benchmarks.datasets import CAMERA, bytes_read_cold, write_cameras

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/self/io")
PAGE = 4096


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = write_cameras(tmp_path_factory.mktemp("disk"), 2000)
    if not bytes_read_cold(path, lambda table: table.get([1000])):
        pytest.skip("this file system counts no reads, or cannot drop a file from memory")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("cameras", [["left"], ["left", "right"]])
def test_a_cold_sample_reads_its_own_fields(path, cameras):
    read = bytes_read_cold(path, lambda table: table.sample(64, fields=cameras))
    assert read < 1.5 * 64 * len(cameras) * CAMERA.itemsize


@pytest.mark.slow
def test_chunks_of_actions_read_no_camera(path):
    def chunks(table):
        ids = table.nearby(table.sample(16, fields=[])["ids"], range(16))
        table.get(ids, fields=["action"])

    assert bytes_read_cold(path, chunks) < 3 * PAGE * 16 * 16
