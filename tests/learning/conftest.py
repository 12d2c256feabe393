import laspy
import numpy as np
import pytest

from lidar_dask import train

from ..clouds import street, write_las

# Without the ground filter, whose rasters are wide even for a small cloud, and slow to emulate.
SMALL = {"features": "planarity,above_lowest_27m,multiple_returns_3m", "k": 10, "per_class": 600, "device": "cpu"}


def write_street(path, seed=0, count=3000, **options):
    """With returns that follow the classes, and one point in fifty withheld."""
    steps, classes = street(count, seed)
    las = laspy.read(write_las(path, steps, classes, seed=seed, **options))
    las.number_of_returns = np.where(classes == 5, 2, 1).astype(np.uint8)
    las.return_number = np.ones(count, np.uint8)
    las.withheld = np.arange(count) % 50 == 0
    las.write(path)
    return path


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    for number in range(2):
        write_street(folder / f"{number}.laz", number, offset=(700_000 + 1000 * number, 6_600_000, 0))
    return folder


@pytest.fixture(scope="session")
def model(labelled, client, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "street.model"
    return train(labelled, path, classes="2,5,6", fields="number_of_returns", client=client, **SMALL)


@pytest.fixture
def classified(client, tmp_path):
    """Classifies tiles, and returns the report."""
    from lidar_dask import classify

    def classified(paths, output=tmp_path / "out", device="cpu", **options):
        return classify(paths, output, client=client, device=device, **options).wait()

    return classified
