import os

import pytest

from genevalcli import grants, kernel_cache, machine

V2 = "30 1 0:26 {root} {top}/v\\0402 rw - cgroup2 cgroup2 rw"
V1 = (
    "31 1 0:27 / {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 1 0:28 {root} {top}/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "33 1 0:29 {root} {top}/memory rw - cgroup cgroup rw,memory"
)


@pytest.fixture
def node(tmp_path, monkeypatch):
    """A machine with 64 cores, whose control groups are the files that a test writes."""
    monkeypatch.setattr(grants, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(files, root="/"):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.format(top=tmp_path, root=root) + "\n")
        return machine.available_threads(), machine.available_memory()

    return write


def test_the_tightest_of_nested_groups_binds_in_version_2(node):
    files = {
        "cgroup": "0::/job/step",
        "mountinfo": V2,
        "v 2/job/step/cpu.max": "max 100000",
        "v 2/job/step/memory.max": "max",
        "v 2/job/cpu.max": "250000 100000",
        "v 2/job/memory.max": "700000000",
        "v 2/other/memory.max": "1000",
    }
    assert node(files) == (3, 700_000_000)
    assert node({"v 2/job/step/memory.high": "600000000"}) == (3, 600_000_000)


@pytest.mark.parametrize(("root", "job"), [("/", "job/"), ("/job", "")])
def test_version_1_is_read_on_a_host_and_in_a_container(node, root, job):
    files = {
        "cgroup": "4:memory:/job/step\n3:cpuset:/\n2:cpu,cpuacct:/job/step\n0::/",
        "mountinfo": V1,
        f"cpu/{job}cpu.cfs_quota_us": "-1",
        f"cpu/{job}cpu.cfs_period_us": "100000",
        f"cpu/{job}step/cpu.cfs_quota_us": "400000",
        f"cpu/{job}step/cpu.cfs_period_us": "50000",
        f"memory/{job}step/memory.limit_in_bytes": "9223372036854771712",
        f"memory/{job}memory.limit_in_bytes": "900000000",
    }
    assert node(files, root) == (8, 900_000_000)


@pytest.mark.parametrize(
    ("variables", "threads", "mebibytes"),
    [
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "8", "MEM_PER_CPU": "100"}, 4, 800),
        ({"CPUS_ON_NODE": "128", "MEM_PER_NODE": "500"}, 64, 500),
        ({"CPUS_PER_TASK": "", "CPUS_ON_NODE": "2(x3)", "MEM_PER_NODE": "0"}, 64, None),
    ],
)
def test_slurm_variables_are_followed(node, monkeypatch, variables, threads, mebibytes):
    whole = machine.available_memory()
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert node({}) == (threads, mebibytes << 20 if mebibytes else whole)


def test_kernels_are_kept_in_the_first_folder_that_is_writable_and_safe(tmp_path, monkeypatch):
    choose = kernel_cache.cache_folder.__wrapped__
    (tmp_path / "file").touch()
    monkeypatch.setattr(kernel_cache.numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(kernel_cache, "BESIDE_SOURCE", tmp_path / "file/cache")
    monkeypatch.setattr(kernel_cache.tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert choose() == tmp_path / ".cache/geneval"

    monkeypatch.setenv("HOME", str(tmp_path / "absent"))
    private = tmp_path / f"geneval-kernels-{os.getuid()}"
    assert choose() == private
    private.chmod(0o777)
    assert choose() is None
    private.rmdir()
    private.symlink_to(tmp_path / ".cache")
    assert choose() is None


def test_a_version_never_loads_the_kernels_of_another(tmp_path, monkeypatch):
    def increment(value):
        return value + 1

    monkeypatch.setattr(kernel_cache, "cache_folder", lambda: tmp_path)
    loaded = []
    for version in "1.0", "1.0", "1.1":
        monkeypatch.setattr(kernel_cache, "VERSION", version)
        dispatcher = kernel_cache.numba.njit(increment)
        kernel_cache.enable_caching(dispatcher)
        assert dispatcher(1) == 2
        loaded.append(bool(dispatcher.stats.cache_hits))
    assert loaded == [False, True, False]
