"""What each worker is to get, on imagined hosts. test_gpu_workers.py shows that workers get what is planned."""

import pytest

from lidar_dask import FeatureComputer, RequestError
from lidar_dask.cluster import sizing
from lidar_dask.cluster.sizing import WorkerSpec
from lidar_dask.spec.settings import Settings

from ..hosts import GB, card, confine, imagine, pool_on, uuid_of

SOCKETS = [*range(32), *range(64, 96)], [*range(32, 64), *range(96, 128)]
EIGHT_CARDS = [card(cores=SOCKETS[number // 4]) for number in range(8)]
SLICES = [card(40, name="A100 MIG 3g.40gb"), None, card(10, name="A100 MIG 1g.10gb")]


@pytest.fixture(autouse=True)
def no_packages_needed(monkeypatch):
    monkeypatch.setattr(sizing, "GPU_PACKAGES", ())


def plan(**options):
    return WorkerSpec.of(Settings.of(options))


def shares(**options):
    return [(own.gpu.uuid, own.pool, own.cores, sorted(own.pinned_to), own.memory) for own in plan(**options).shares]


def test_eight_equal_cards_on_two_sockets(monkeypatch):
    imagine(monkeypatch, EIGHT_CARDS)
    assert shares() == [(uuid_of(n), pool_on(80), 16, SOCKETS[n // 4], 128 * GB) for n in range(8)]
    assert plan().describe() == "GPU engine, 8 workers on H100, with a pool of 67.5 GB"
    assert plan().shares[4].describe() == (
        "a pool of 67.5 GB, 16 cores on its socket (32-63,96-127), 128.0 GB of host memory, 16 tiles in flight"
    )


@pytest.mark.parametrize(
    ("visible", "allowed", "pinned"),
    [
        ("0", range(30, 46), [[]]),  # only two of the sixteen are near
        ("0,1,2,3", range(128), [[]] * 4),  # all four would crowd on one socket
        ("0,4", range(24, 40), [[*range(24, 32)], [*range(32, 40)]]),
        ("0,4", range(30, 46), [[], [*range(32, 46)]]),
    ],
)
def test_a_worker_keeps_to_its_socket_only_if_a_full_share_is_there(monkeypatch, visible, allowed, pinned):
    imagine(monkeypatch, EIGHT_CARDS, allowed, CUDA_VISIBLE_DEVICES=visible)
    assert [own[2:4] for own in shares()] == [(len(allowed) // len(pinned), cores) for cores in pinned]


def test_each_card_has_a_pool_of_its_own_size(monkeypatch):
    imagine(monkeypatch, [card(), card(8, name="RTX 3070"), card(free=30)], range(48), 96 * GB)
    assert shares() == [(uuid_of(n), pool_on(free), 16, [], 32 * GB) for n, free in enumerate((80, 8, 30))]
    assert [own.tiles_in_flight for own in plan().shares] == [16, 12, 16]
    assert plan().describe() == "GPU engine, 3 workers on H100 and RTX 3070, with pools of 6.3 GB to 67.5 GB"
    assert shares(vram_limit="16GB") == [(uuid_of(n), 16 * GB, 24, [], 48 * GB) for n in (0, 2)]
    assert "Left out: GPU 1 (RTX 3070): Only 7.4 GB of GPU memory is free" in plan(vram_limit="16GB").describe()


def test_a_full_or_lost_card_is_left_out_by_name(monkeypatch):
    imagine(monkeypatch, [card(free=0.9), card(), card(lost=True), card()])
    assert shares() == [(uuid_of(n), pool_on(80), 64, [], 512 * GB) for n in (1, 3)]
    assert (
        plan()
        .describe()
        .endswith(
            "Left out: GPU 0 (H100): Only 300.0 MB of GPU memory is free; "
            "GPU 2 (NVIDIA GPU): the driver does not report on it (GPU is lost)"
        )
    )
    assert shares(workers=1) == [(uuid_of(1), pool_on(80), 128, [], 1024 * GB)]
    assert shares(workers=3)[0][:2] == (uuid_of(0), pool_on(0.9))  # small, but asked for


@pytest.mark.parametrize(
    ("cards", "visible", "options", "message"),
    [
        ([card(free=0.65)], "0", {}, r"GPU 0 \(H100\): Only 50.0 MB of GPU memory is free. Close what holds"),
        ([card(8)], "0", {"vram_limit": "8GB"}, "Only 7.4 GB .* lower `vram_limit`"),
        ([card(), card(free=0)], "0,1", {"workers": 2}, r"GPU 1 \(H100\): Only 0.0 kB"),
        ([card()], "0", {"workers": 2}, "2 workers need as many GPUs, and this machine has 1"),
        ([card(), card()], f"1,{uuid_of(1)}", {}, r"names GPU 1 \(H100\) twice"),
        ([card(slices=[None])], "0", {"device": "gpu"}, "MIG is on, and it has no slice"),
        ([card(), card()], "GPU-000", {"device": "gpu"}, "CUDA_VISIBLE_DEVICES=GPU-000 shows no GPU"),
    ],
)
def test_refusals(monkeypatch, cards, visible, options, message):
    imagine(monkeypatch, cards, CUDA_VISIBLE_DEVICES=visible)
    with pytest.raises(RequestError, match=message):
        plan(**options)


@pytest.mark.parametrize(
    ("visible", "numbers"),
    [("1,0", [1, 0]), (f"{uuid_of(2)}, 0", [2, 0]), (uuid_of(1)[:10], [1]), ("2,7,0", [2]), ("1,-1,0", [1])],
)
def test_cuda_visible_devices_is_taken_in_its_own_order(monkeypatch, visible, numbers):
    sizes = 80, 8, 24
    imagine(monkeypatch, list(map(card, sizes)), CUDA_VISIBLE_DEVICES=visible)
    expected = [(uuid_of(number), pool_on(sizes[number])) for number in numbers]
    assert [own[:2] for own in shares()] == expected and [own[:2] for own in shares(workers=1)] == expected[:1]


@pytest.mark.parametrize("visible", [{}, {"CUDA_VISIBLE_DEVICES": f"{uuid_of(0, 0)},{uuid_of(0, 2)},1"}])
def test_each_mig_slice_is_a_gpu(monkeypatch, visible):
    imagine(
        monkeypatch, [card(slices=SLICES, cores=range(64)), card(cores=range(64, 96))], range(96), 96 * GB, **visible
    )
    assert shares() == [
        (uuid_of(0, 0), pool_on(40), 32, [*range(64)], 32 * GB),
        (uuid_of(0, 2), pool_on(10), 32, [*range(64)], 32 * GB),
        (uuid_of(1), pool_on(80), 32, [*range(64, 96)], 32 * GB),
    ]


def test_wsl2_has_no_affinity_and_perhaps_no_name(monkeypatch):
    imagine(monkeypatch, [card(12, 11, junk_name=True)], range(8), 16 * GB)
    assert shares() == [(uuid_of(0), pool_on(11), 8, [], 16 * GB)] and "on NVIDIA GPU" in plan().describe()


def test_a_gpu_that_shares_the_hosts_memory_gets_half(monkeypatch):
    imagine(monkeypatch, [card(name="GB10", shared=True)], range(20), 128 * GB)
    assert [own[:3] for own in shares()] == [(uuid_of(0), pool_on(48), 20)]  # of the 96 GB available


def test_a_containers_limits_are_divided(monkeypatch, tmp_path):
    imagine(monkeypatch, EIGHT_CARDS, CUDA_VISIBLE_DEVICES="0,4")
    confine(monkeypatch, tmp_path, "0::/", {"cpu.max": "1200000 100000", "memory.max": 12 * GB})
    assert shares() == [(uuid_of(4 * n), pool_on(80), 6, SOCKETS[n], 6 * GB) for n in range(2)]
    assert [own.tiles_in_flight for own in plan().shares] == [4, 4]
    assert [(own.cores, own.memory) for own in plan(device="cpu", workers=3).shares] == [(4, 4 * GB)] * 3


def test_arrays_go_to_the_cpu_with_a_warning_if_no_gpu_answers(monkeypatch):
    imagine(monkeypatch, [card(lost=True)])
    with pytest.warns(UserWarning, match="GPU 0 .*GPU is lost"):
        assert FeatureComputer().engine == "cpu"
