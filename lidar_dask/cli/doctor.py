"""doctor. Each check that touches CUDA runs in a process of its own, since a broken install can crash one."""

import os
import platform
import subprocess
import sys
from importlib import metadata

from .. import text
from .._version import VERSION
from ..machine import devices, host

CHECK_SECONDS = 120
PACKAGES = {
    "CuPy": "import cupy; print(cupy.__version__, 'for CUDA', cupy.cuda.runtime.runtimeGetVersion() // 1000)",
    "NVRTC": "from cupy.cuda import nvrtc; print(*nvrtc.getVersion(), sep='.')",
    "RMM": "import rmm; print(rmm.__version__)",
    "dask-cuda": "import dask_cuda; print(dask_cuda.__version__)",
}
KERNEL = "from lidar_dask.engines.gpu.engine import self_test; self_test(); print('runs our kernels')"


def _try(code: str, **environment: str) -> tuple[bool, str]:
    try:
        result = subprocess.run(
            [sys.executable, "-c", code],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False, f"no answer in {CHECK_SECONDS} s"
    lines = (result.stderr if result.returncode else result.stdout).strip().splitlines()
    return result.returncode == 0, lines[-1] if lines else f"ended with status {result.returncode}"


def doctor() -> int:
    problems = 0

    def say(name: str, good: bool, found: str, cure: str = "") -> None:
        nonlocal problems
        problems += not good
        print(
            f"{'ok ' if good else 'BAD'} {name}: {text.printable(found)}"
            + ("" if good else f"\n    To mend it, {cure}")
        )

    say("lidar-dask", True, f"{VERSION}, Python {platform.python_version()}")
    say("CPU engine", True, f"{text.counted(host.cores(), 'core')}, {text.size(host.memory())} of memory")
    machine = devices.machine()
    if not machine.gpus:
        print(
            f"--  GPU: {machine.absence}. Jobs run on the CPU engine.\n"
            "    If there should be one, install NVIDIA's driver (525 or newer) until `nvidia-smi` lists it; "
            "under Slurm, ask for it with --gres=gpu:1."
        )
        return 0
    say("Driver", machine.cuda >= 12, f"{machine.driver}, for CUDA up to {machine.cuda}", "install driver 525 or newer")
    builds = sorted({own.name for own in metadata.distributions() if (own.name or "").startswith("cupy-cuda")})
    if len(builds) > 1 or (builds == ["cupy-cuda13x"] and machine.cuda < 13):
        cure = f"run pip uninstall {' '.join(builds)}, and then, {machine.install_hint}"
        say("CuPy's build", False, f"{' and '.join(builds)} cannot work with this driver", cure)
    for name, code in PACKAGES.items():
        say(name, *_try(code), machine.install_hint)
    for number, gpu in enumerate(machine.gpus):
        good, found = _try(KERNEL, CUDA_VISIBLE_DEVICES=gpu.uuid)
        cure = "mend what is listed above, and see that no other process holds the GPU. A V100 needs the cuda12 extra."
        say(f"GPU {number}", good, f"{gpu.name}, {text.size(gpu.free)} of {text.size(gpu.total)} free: {found}", cure)
    present, found = _try("import cuml; print(cuml.__version__)")
    print(f"ok  cuML: {found}" if present else "--  cuML: not usable here. Only --search cuml needs it.")
    return int(problems > 0)
