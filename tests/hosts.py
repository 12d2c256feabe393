"""Imagined hosts, for this process and for those that it starts. tests/stand_ins has their driver and their RMM."""

import importlib.util
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from lidar_dask.machine import host

from .stand_ins import nvml_stand_in
from .stand_ins.nvml_stand_in import uuid_of

__all__ = ["uuid_of"]
GB = 10**9
needs_dask_cuda = pytest.mark.skipif(
    not (importlib.util.find_spec("dask_cuda") and shutil.which("g++")),
    reason='needs dask-cuda (pip install ".[dev]"), and g++ to compile the kernels for the host',
)


def card(total=80, free=None, name="H100", **more):
    """Sizes are in GB."""
    return {"name": name, "total": int(total * GB), "free": int((total if free is None else free) * GB), **more}


def pool_on(free):
    """85% of what CUDA's 600 MB leave, in RMM's units of 256 bytes."""
    return int((int(free * GB) - 600_000_000) * 0.85) // 256 * 256


def _limits_a_host(name):
    return name.startswith("SLURM_") or name in ("CUDA_VISIBLE_DEVICES", host.CORES_VARIABLE, host.MEMORY_VARIABLE)


def imagine(monkeypatch, cards, cores=range(128), memory=1024 * GB, **variables):
    """Puts this process on a host with these cards, on which it is allowed these cores."""
    nvml_stand_in.install(monkeypatch.setattr)
    for name in list(filter(_limits_a_host, os.environ)):
        monkeypatch.delenv(name)
    for name, value in {nvml_stand_in.VARIABLE: json.dumps(cards, default=list), **variables}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(host, "allowed_cores", lambda: frozenset(cores))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=memory, available=memory * 3 // 4))
    for name in ("cgroup_cores", "cgroup_memory"):  # read afresh, and not this machine's
        monkeypatch.setattr(host, name, getattr(host, name).__wrapped__)
    monkeypatch.setattr(host, "OWN_CGROUPS", Path(os.devnull))


def confine(monkeypatch, folder, membership, files):
    """Puts this process in imagined cgroups, given the lines of /proc/self/cgroup and the files of /sys/fs/cgroup."""
    for name, content in {"membership": membership, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")
    monkeypatch.setattr(host, "CGROUPS", folder)
    monkeypatch.setattr(host, "OWN_CGROUPS", folder / "membership")


def environment(cards, base=os.environ, **variables):
    """For processes on a host with these cards, each an emulated GPU. Its cores and memory are this machine's."""
    here = Path(__file__).parent
    path = os.pathsep.join(filter(None, [str(here / "stand_ins"), str(here / "emulator"), base.get("PYTHONPATH")]))
    kept = {name: value for name, value in base.items() if not _limits_a_host(name)}
    return kept | {"PYTHONPATH": path, nvml_stand_in.VARIABLE: json.dumps(cards)} | variables
