"""The batch scripts under a real Slurm, which lives in a network namespace of its own."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from lidar_dask import Report

from ..processes import COMMAND, SLOWLY, cli, contents, meddling, row_of_tiles, until

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
CONFIG = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MpiDefault=none
GresTypes=gpu
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=32 RealMemory=80000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""
START = """
hostname localhost; ip link set lo up; ip addr add 127.0.0.2/8 dev lo
head -c 64 /dev/urandom > key; chmod 600 key
munged -F -f --key-file=$PWD/key --socket=$PWD/munge.socket --pid-file=$PWD/munge.pid --seed-file=$PWD/seed &
until [ -e munge.socket ]; do sleep 0.1; done
slurmctld -D & slurmd -D -N n1 & slurmd -D -N n2 & wait
"""
SMALL = ["--cpus-per-task=1", "--mem=3G"]


class Slurm:
    def __init__(self, home, process):
        self.prefix = ["nsenter", "--net", "--uts", "--target", str(process.pid)]
        launcher = home / "lidar-dask"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
        launcher.chmod(0o755)
        self.variables = {
            "SLURM_CONF": str(home / "slurm.conf"),
            "LIDAR_DASK": str(launcher),
            "LIDAR_DASK_DEPLOY": str(ROOT / "deploy"),
        }

    def __call__(self, *command, env=os.environ, **options):
        return subprocess.run(
            [*self.prefix, *map(str, command)], env={**self.variables, **env}, capture_output=True, text=True, **options
        )

    def sbatch(self, folder, script, *arguments, flags=("--gres=none",), sizes=SMALL, **options):
        result = self(
            "sbatch",
            "--parsable",
            "--output=log",
            *sizes,
            *flags,
            ROOT / "deploy" / script,
            *arguments,
            cwd=folder,
            **options,
        )
        assert result.stdout.strip().isdigit(), result.stderr
        return result.stdout.strip()

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self("scontrol", "show", "job", job).stdout)[1]

    def wait(self, job):
        until(lambda: self.field(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED"), 240)
        return int(self.field(job, "ExitCode").partition(":")[0])


@pytest.fixture(scope="module")
def slurm():
    missing = [
        name
        for name in ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
        if not shutil.which(name)
    ]
    if missing or os.geteuid():
        pytest.skip(f"needs root and Slurm{(missing and ', but finds no ' + ', '.join(missing)) or ''}")
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        home = Path(folder)
        home.chmod(0o755)
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        (home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")  # stand-ins for GPUs
        with open(home / "log", "w") as log:
            environment = {**os.environ, "SLURM_CONF": str(home / "slurm.conf")}
            process = subprocess.Popen(
                ["unshare", "--net", "--uts", "sh", "-ec", START],
                cwd=home,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process.output, slurm = (home / "log").read_text, Slurm(home, process)
        try:
            until((home / "munge.socket").exists, 30, process)
            until(lambda: slurm("sinfo", "-hN", "-o", "%t").stdout.split() == ["idle"] * 2, 60, process)
            yield slurm
            slurm("scancel", "--partition=all")
            until(lambda: not slurm("squeue", "-h").stdout, 60)
        finally:
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            process.send_signal(signal.SIGKILL)
            process.wait()


def test_one_node_returns_the_status_and_keeps_to_its_allocation(slurm, tmp_path):
    row_of_tiles(tmp_path / "my tiles", 2, 300)
    (tmp_path / "my tiles" / "bad.laz").touch()
    note = "from lidar_dask.machine import host; (here / 'share').write_text(f'{host.cores()} {host.memory()}')"
    job = slurm.sbatch(tmp_path, "job.sbatch", "my tiles", "--k", 10, env=meddling(tmp_path / "meddle", note))
    assert slurm.wait(job) == 1, (tmp_path / "log").read_text()
    assert len(Report.load(tmp_path / "enriched").outputs) == 2
    assert (tmp_path / "meddle" / "share").read_text() == f"1 {3 << 30}"


def test_allocated_gpus_must_be_used(slurm, tmp_path):
    from ..conftest import HAS_GPU

    row_of_tiles(tmp_path / "in", 1, 300)
    status = slurm.wait(slurm.sbatch(tmp_path, "job.sbatch", "in", flags=()))
    assert (status, "GPU cannot be used" in (tmp_path / "log").read_text()) == ((0, False) if HAS_GPU else (2, True))


def test_near_the_time_limit_it_requeues_and_resumes(slurm, run, tmp_path):
    run(row_of_tiles(tmp_path / "in", 16, 100), tmp_path / "calm")
    code = "time.sleep(2 * (task == 'enrich' and 'SLURM_RESTART_COUNT' not in os.environ))"
    job = slurm.sbatch(tmp_path, "job.sbatch", "in", "--overwrite", env=meddling(tmp_path / "meddle", code))
    until(lambda: contents(tmp_path / "enriched"))
    slurm("scancel", "--batch", "--signal=USR1", job)  # what --signal sends
    until(lambda: slurm.field(job, "JobState") == "PENDING")
    first = len(contents(tmp_path / "enriched"))
    assert slurm.wait(job) == 0 and first < 16
    assert "time limit is near" in (log := (tmp_path / "log").read_text()) and f"{first} already up to date" in log
    assert contents(tmp_path / "enriched") == contents(tmp_path / "calm")


def test_serving_a_cluster(slurm, tmp_path):
    row_of_tiles(tmp_path / "in", 2, 300)
    job = slurm.sbatch(tmp_path, "serve.sbatch", "--cluster", "cluster.json")
    until((tmp_path / "cluster.json").exists)
    assert cli("submit", "in", "--cluster", "cluster.json", cwd=tmp_path, prefix=slurm.prefix).returncode == 0
    slurm("scancel", job)
    until(lambda: not (tmp_path / "cluster.json").exists())
    assert "ssh -N -L" in (tmp_path / "log").read_text()


def test_two_nodes(slurm, tmp_path):
    row_of_tiles(tmp_path / "in", 40, 50)
    job = slurm.sbatch(tmp_path, "nodes.sbatch", "lo", "in", env=meddling(tmp_path / "meddle", SLOWLY))
    assert slurm.wait(job) == 0, (tmp_path / "log").read_text()
    assert len({tile["worker"] for tile in Report.load(tmp_path / "enriched").tiles}) == 2
    assert not list(tmp_path.glob(".lidar-dask-*"))


RECORDER = f"""#!{sys.executable}
import os, pathlib, sys, time
from lidar_dask.machine import host

host.allowed_cores, host.psutil.virtual_memory = lambda: range(32), lambda: type("", (), {{"total": 1 << 40}})
host.cgroup_cores = host.cgroup_memory = lambda: None
command, *arguments = sys.argv[1:]
share = f"{{os.environ.get('CUDA_VISIBLE_DEVICES')}} {{host.cores()}} {{host.memory() >> 30}}"
pathlib.Path(f"{{command}}.share").write_text(share)
if "--interface" in arguments:
    pathlib.Path(arguments[arguments.index("--cluster") + 1]).touch()
while "--cluster" in arguments and command == "submit" and not os.path.exists("worker.share"):
    time.sleep(0.1)
"""


@pytest.mark.parametrize(
    ("command", "shares"),
    [
        ("--gres=gpu:2 per-gpu.sbatch job in", {"submit": "0,1 32 64"}),
        ("--gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=1G per-gpu.sbatch serve", {"cluster": "0,1 6 2"}),
        (
            "--nodes=2 --gres=gpu:2 per-gpu.sbatch nodes lo in",
            dict.fromkeys(("cluster", "worker", "submit"), "0,1 32 64"),
        ),
        ("--gres=gpu:2 job.sbatch in", {"submit": "0,1 16 32"}),
        ("--gres=gpu:2 --cpus-per-task=4 --mem=5G job.sbatch in", {"submit": "0,1 4 5"}),
    ],
)
def test_the_gpus_cores_and_gigabytes_that_each_command_gets(slurm, tmp_path, command, shares):
    """In lidar-dask's place is a program that notes them, as if the nodes were as large as Slurm is told."""
    (tmp_path / "recorder").write_text(RECORDER)
    (tmp_path / "recorder").chmod(0o755)
    flags = [word for word in command.split() if word.startswith("--")]
    env = {**os.environ, "LIDAR_DASK": str(tmp_path / "recorder")}
    job = slurm.sbatch(tmp_path, *command.split()[len(flags) :], flags=flags, sizes=(), env=env)
    assert slurm.wait(job) == 0, (tmp_path / "log").read_text()
    assert {path.stem: path.read_text() for path in tmp_path.glob("*.share")} == shares
    assert ("per-gpu.sbatch asks for more" in (tmp_path / "log").read_text()) == ("--cpus-per-task=4" in flags)


JOBQUEUE = """
import os, dask_jobqueue, distributed, lidar_dask
with dask_jobqueue.SLURMCluster(
    cores=1, memory="3GB", interface="lo", scheduler_options={"dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--no-dashboard"], job_extra_directives=["--chdir=/", f"--output={os.getcwd()}/log-%j"],
) as cluster, distributed.Client(cluster) as client:
    cluster.scale(1)
    print(lidar_dask.submit("in/*.laz", client=client, device="cpu").wait(200))
"""


def test_a_client_of_dask_jobqueue(slurm, run, tmp_path):
    run(row_of_tiles(tmp_path / "in", 3, 300), tmp_path / "calm")
    result = slurm(sys.executable, "-c", JOBQUEUE, cwd=tmp_path)
    assert "3 tiles done" in result.stdout, result.stdout + result.stderr
    assert contents(tmp_path / "enriched") == contents(tmp_path / "calm")
