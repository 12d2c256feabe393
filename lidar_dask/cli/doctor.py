"""doctor. Each check that touches CUDA runs in a process of its own, since a broken install can crash one."""

import os
import platform
import subprocess
import sys
from importlib import metadata

from .. import text
from .._version import VERSION
from ..cluster.sizing import WorkerSpec
from ..errors import RequestError
from ..machine import devices, host
from ..models.libraries import require_learner
from ..spec.settings import Settings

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
            errors="replace",
            timeout=CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False, f"no answer in {CHECK_SECONDS} s"
    except OSError as error:
        return False, f"Python cannot be started: {error.strerror}"
    lines = (result.stderr if result.returncode else result.stdout).strip().splitlines()
    return result.returncode == 0, lines[-1] if lines else f"ended with status {result.returncode}"


class _Findings:
    def __init__(self) -> None:
        self.problems = 0

    def say(self, name: str, good: bool, found: str, cure: str = "") -> None:
        self.problems += not good
        print(f"{'ok ' if good else 'BAD'} {name}: {text.printable(found)}")
        if cure and not good:
            print(f"    To mend it, {cure}")


def doctor() -> int:
    findings = _Findings()
    findings.say("lidar-dask", True, f"{VERSION}, Python {platform.python_version()}")
    try:
        findings.say("CPU engine", True, f"{text.counted(host.cores(), 'core')}, {text.size(host.memory())} of memory")
    except RequestError as error:
        findings.say("CPU engine", False, str(error))
        return 1
    _check_training(findings)
    machine = devices.machine()
    if not machine.gpus:
        print(
            f"--  GPU: {text.printable(machine.absence)}. Jobs run on the CPU engine.\n"
            "    If there should be one, install NVIDIA's driver (525 or newer) until `nvidia-smi` lists it; "
            "under Slurm, ask for it with --gres=gpu:1."
        )
        return int(findings.problems > 0)
    _check_packages(findings, machine)
    _check_gpus(findings, machine.gpus)
    _show_plan(findings, machine.gpus)
    present, found = _try("import cuml; print(cuml.__version__)")
    print(
        f"ok  cuML: {text.printable(found)}" if present else "--  cuML: not usable here. Only --search cuml needs it."
    )
    return int(findings.problems > 0)


def _check_training(findings: _Findings) -> None:
    try:
        require_learner()
    except RequestError as error:
        findings.say("Training", False, f"{error} Everything else works without it.")
    else:
        findings.say("Training", True, f"LightGBM {metadata.version('lightgbm')}, with OpenMP")


def _check_packages(findings: _Findings, machine: devices.Machine) -> None:
    driver = f"{machine.driver}, for CUDA up to {machine.cuda}"
    findings.say("Driver", machine.cuda >= 12, driver, "install driver 525 or newer")
    builds = sorted({own.name for own in metadata.distributions() if (own.name or "").startswith("cupy-cuda")})
    if len(builds) > 1 or (builds == ["cupy-cuda13x"] and machine.cuda < 13):
        cure = f"run pip uninstall {' '.join(builds)}, and then, {machine.install_hint}"
        findings.say("CuPy's build", False, f"{' and '.join(builds)} cannot work with this driver", cure)
    for name, (good, found) in zip(PACKAGES, host.threads().map(_try, PACKAGES.values()), strict=True):
        findings.say(name, good, found, machine.install_hint)


def _check_gpus(findings: _Findings, gpus: tuple[devices.Gpu, ...]) -> None:
    def run_kernel(gpu: devices.Gpu) -> tuple[bool, str]:
        return (False, gpu.fault) if gpu.fault else _try(KERNEL, CUDA_VISIBLE_DEVICES=gpu.uuid)

    for gpu, (good, found) in zip(gpus, host.threads().map(run_kernel, gpus), strict=True):
        if gpu.fault:
            findings.say(gpu.label, False, f"{gpu.name}: {found}", "see what `nvidia-smi` says of it.")
            continue
        cure = "mend what is listed above, and see that no other process holds the GPU. A V100 needs the cuda12 extra."
        memory = f"{text.size(gpu.free)} of {text.size(gpu.total)} free"
        findings.say(gpu.label, good, f"{gpu.name}, {memory}: {found}", cure)


def _show_plan(findings: _Findings, gpus: tuple[devices.Gpu, ...]) -> None:
    """What a cluster would give each GPU, if it were started now with no options."""
    try:
        plan = WorkerSpec.on(gpus, Settings())
    except RequestError as error:
        findings.say("Plan", False, str(error))
        return
    findings.say("Plan", True, text.counted(len(plan.shares), "worker"))
    lines = {share.gpu: share.describe() for share in plan.shares} | {
        gpu: f"left out. {why}" for gpu, why in plan.left_out
    }
    for gpu in gpus:
        print(f"    {gpu.label}: {text.printable(lines[gpu])}")
