"""Every kernel compiles with NVRTC, which needs no GPU, for the oldest and a recent architecture."""

from importlib.resources import files

import pytest

from lidar_dask.engines.gpu import sources
from lidar_dask.models.forest import Link
from lidar_dask.rasters.fused import constants as raster_kernels
from lidar_dask.spec.settings import Settings


def describe(wide=False, lists=False, normals_only=False, **options):
    return "describe", sources.describe_constants(Settings.of(options).recipe(), wide, lists, normals_only)


VARIANTS = [
    describe(),
    describe(wide=True, k="10,200", features="full"),
    describe(k="auto", features="full", normals_only=True),
    describe(radius="1,2"),
    describe(lists=True),
    describe(features="mean_distance,height_above_terrain"),
    *((name, {"WIDE": wide}) for name in ("index", "surroundings") for wide in (0, 1)),
    *(("points", {"VALUE": value}) for value in ("double", "int")),
    ("predict", sources.predict_constants(sources.MAX_STAGED_INPUTS, 3, Link.SOFTMAX, False)),
    ("predict", sources.predict_constants(300, 9, Link.SIGMOID, True)),
    ("network_inputs", sources.NETWORK_INPUT_CONSTANTS),
    *(("network", sources.NETWORK_CONSTANTS | older) for older in ({}, {"ARCHITECTURE": 700})),
    ("tin", sources.TIN_CONSTANTS),
    (raster_kernels.FILE, raster_kernels.CONSTANTS),
    ("layered", {"ENCODING": 1, "WHOLE": 0}),
    *((name, {}) for name in ("decode", "encode", "records")),
    *(
        (name, {"ENCODING": encoding, "WHOLE": whole, "MOST_EXTRA_BYTES": 512})
        for name, encoding, whole in (("layered", 0, 0), ("layered", 1, 1), ("pointwise", 0, 1), ("pointwise", 1, 1))
    ),
]


def test_no_kernel_file_is_left_out():
    found = {path.name for path in (files("lidar_dask.engines.gpu") / "cuda").iterdir() if path.name.endswith(".cu")}
    assert found == {f"{name}.cu" for name, _ in VARIANTS}


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize(("name", "constants"), VARIANTS)
@pytest.mark.slow
def test_compiles(name, constants, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs NVRTC: install the dev extra")
    _, program = nvrtc.nvrtcCreateProgram(sources.source(name, constants).encode(), name.encode(), 0, [], [])
    options = [option.encode() for option in (*sources.OPTIONS, f"-arch={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])  # not bytes: Python shares those of length 1
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
