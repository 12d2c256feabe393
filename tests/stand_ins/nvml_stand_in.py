"""A stand-in for NVIDIA's driver, behind the real pynvml's names and errors. It refuses what the real one refuses.

A host is a list of cards, each a dict with `name`, `free` and `total`, and perhaps:
  cores     those of its socket. Without them NVML has no affinity, as under WSL2
  slices    its MIG slices, each with `name`, `free` and `total`; None is a slice of another container's
  shared    it has no memory of its own, as in a DGX Spark
  junk_name as driver 555 gives under WSL2
  lost      it has fallen off the bus
  broken    NVML finds nothing wrong, but CUDA cannot use it
"""

import json
import os
from types import SimpleNamespace

import pynvml

VARIABLE = "STAND_IN_CARDS"


def uuid_of(card, place=None):
    return f"GPU-{card:04x}0000-1111-2222" if place is None else f"MIG-{card:04x}{place:04x}-1111-2222"


def devices():
    """Cards and slices by UUID, which also serves as their handle."""
    found = {}
    for number, card in enumerate(json.loads(os.environ[VARIABLE])):
        found[uuid_of(number)] = card | {"index": number}
        for place, own in enumerate(card.get("slices", [])):
            if own:
                found[uuid_of(number, place)] = own | {"card": uuid_of(number)}
    return found


def visible_device():
    """The one that CUDA gives a worker."""
    return devices()[os.environ["CUDA_VISIBLE_DEVICES"]]


def refuse_if(condition, error):
    if condition:
        raise pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{error}"))


class Driver:
    def nvmlInit():
        pass

    def nvmlSystemGetDriverVersion():
        return "580.65"

    def nvmlSystemGetCudaDriverVersion():
        return 13000

    def nvmlDeviceGetCount():
        return sum("index" in device for device in devices().values())

    def nvmlDeviceGetHandleByIndex(index):
        refuse_if(uuid_of(index) not in devices(), "INVALID_ARGUMENT")
        refuse_if(devices()[uuid_of(index)].get("lost"), "GPU_IS_LOST")
        return uuid_of(index)

    def nvmlDeviceGetHandleByUUID(uuid):
        refuse_if(os.fsdecode(uuid) not in devices(), "NOT_FOUND")
        return os.fsdecode(uuid)

    def nvmlDeviceGetUUID(handle):
        return handle

    def nvmlDeviceGetIndex(handle):
        return devices()[handle]["index"]

    def nvmlDeviceGetName(handle):
        return b"\xf8\x95".decode() if devices()[handle].get("junk_name") else devices()[handle]["name"]

    def nvmlDeviceGetMemoryInfo(handle):
        device = devices()[handle]
        refuse_if("slices" in device, "NO_PERMISSION")
        refuse_if(device.get("shared"), "NOT_SUPPORTED")
        return SimpleNamespace(free=device["free"], total=device["total"], used=device["total"] - device["free"])

    def nvmlDeviceGetUtilizationRates(handle):
        refuse_if({"slices", "card"} & devices()[handle].keys(), "NOT_SUPPORTED")
        return SimpleNamespace(gpu=42)

    def nvmlDeviceGetCpuAffinity(handle, words):
        refuse_if("card" in devices()[handle], "INVALID_ARGUMENT")
        refuse_if("cores" not in devices()[handle], "NOT_SUPPORTED")
        mask = sum(1 << core for core in devices()[handle]["cores"])
        return [mask >> 64 * word & 2**64 - 1 for word in range(words)]

    def nvmlDeviceGetMigMode(handle):
        refuse_if("slices" not in devices()[handle], "NOT_SUPPORTED")
        return [pynvml.NVML_DEVICE_MIG_ENABLE] * 2

    def nvmlDeviceGetMaxMigDeviceCount(handle):
        return 7

    def nvmlDeviceGetMigDeviceHandleByIndex(handle, index):
        card = devices()[handle]
        refuse_if(index >= len(card["slices"]), "NOT_FOUND")
        refuse_if(not card["slices"][index], "NO_PERMISSION")
        return uuid_of(card["index"], index)

    def nvmlDeviceIsMigDeviceHandle(handle):
        return "card" in devices()[handle]

    def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle):
        return devices()[handle]["card"]


def install(replace=setattr):
    for name, function in vars(Driver).items():
        if name.startswith("nvml"):
            replace(pynvml, name, function)
