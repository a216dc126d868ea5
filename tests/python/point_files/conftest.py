import pytest

import foveal as fv


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("points")

    def write_and_read(name, data, **options):
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return fv.io.read_points(folder / name, **options)

    return write_and_read
