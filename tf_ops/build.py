"""Compiles the C++ ops against the installed TensorFlow, once for each user, version and CPU."""

import functools
import hashlib
import logging
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import platformdirs
import tensorflow as tf

logger = logging.getLogger(__name__)

SOURCES = Path(__file__).parent / "cc"
CPU_INFO = Path("/proc/cpuinfo")
X86_FLAGS = {
    "native": ["-march=native"],
    "avx512": ["-march=skylake-avx512", "-maes"],
    "avx2": ["-march=haswell", "-maes"],
    "baseline": [],
}
# Fused multiply-adds would change the last bit of a distance, and with it the order of near ties.
COMMON_FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-trapping-math", "-DNDEBUG", "-w"]


@functools.cache
def library_path() -> Path | None:
    """Finds the compiled ops in the cache, and builds them if they are not there.

    Returns:
        A file for `tf.load_op_library`, or None, after a warning, where the ops cannot be built.

    Example:
        >>> library_path().suffix
        '.so'
    """
    try:
        return _cached_library()
    except (OSError, subprocess.CalledProcessError) as error:
        logger.warning(
            "The C++ ops could not be built (%s), so slower stock TensorFlow ops will run. "
            "They need g++, clang++ or a compiler named in CXX, and room in %s or a folder named in TF_SEG_CACHE.",
            _cause(error),
            _cache_root(),
        )
        return None


def _cause(error: Exception) -> str:
    lines = (getattr(error, "stderr", None) or str(error)).splitlines()
    return next((line for line in lines if re.search("error|No space|quota", line)), lines[0])


def _cache_root() -> Path:
    return Path(os.environ.get("TF_SEG_CACHE") or platformdirs.user_cache_dir("tf-seg")).absolute()


def _cached_library() -> Path:
    folder = _cache_root() / "ops" / f"{tf.__version__}-{_fingerprint()}"
    if library := _whole_library(folder):
        return library
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        return _whole_library(folder) or _build(folder)


def _whole_library(folder: Path) -> Path | None:
    """A library is named for its contents, since loading one that is cut short kills the process."""
    return next((path for path in folder.glob("*.so") if path.name == _library_name(path)), None)


def _library_name(path: Path) -> str:
    return f"tf_ops-{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}.so"


def _fingerprint() -> str:
    """Hashes the sources, this recipe and the machine that is to run them. It needs no compiler."""
    machine = [platform.machine(), platform.libc_ver(), tf.version.COMPILER_VERSION, _cpu_flags()]
    if _cpu_flags() == X86_FLAGS["native"]:
        machine.append(_cpu_features())
    digest = hashlib.sha256(repr(machine).encode())
    for path in [Path(__file__), *sorted(SOURCES.iterdir())]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cpu_features() -> list[str]:
    with CPU_INFO.open() as lines:
        return sorted(next((line for line in lines if line.startswith("flags")), "").split())


def _cpu_flags() -> list[str]:
    name = os.environ.get("TF_SEG_SIMD") or "native"
    if name not in X86_FLAGS:
        raise ValueError(f"TF_SEG_SIMD is {name!r}, but must be one of {', '.join(X86_FLAGS)}")
    # Every 64-bit Arm has NEON. SVE's vectors have no fixed size, so they could not be members of a class.
    return X86_FLAGS[name] if platform.machine() == "x86_64" else []


def _build(folder: Path) -> Path:
    _run_compiler("--version")  # Without a compiler, nothing is announced or removed.
    logger.info("Compiling the point-cloud ops for this machine (first use only)...")
    shutil.rmtree(folder, ignore_errors=True)  # It may hold a damaged library, or the scratch of a killed build.
    folder.mkdir(exist_ok=True)
    # ops.cc takes as long as the rest together, so it starts first. It is linked last, so that the linker keeps the
    # optimised copy of any template that it shares with the others.
    sources = sorted(SOURCES.glob("*.cc"), key=lambda source: source.name != "ops.cc")
    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(lambda source: _compile(source, Path(scratch)), sources))
        linked = Path(scratch) / "linked"
        _run_compiler("-shared", *reversed(objects), "-o", linked, *tf.sysconfig.get_link_flags())
        return linked.replace(folder / _library_name(linked))


def _compile(source: Path, folder: Path) -> Path:
    highway = Path(tf.sysconfig.get_include()) / "external" / "highway"
    # The glue does no arithmetic, and optimising TensorFlow's headers would only lengthen the build.
    flags = ["-O0"] if source.name == "ops.cc" else ["-O3", f"-I{highway}", *_cpu_flags()]
    output = folder / f"{source.stem}.o"
    _run_compiler(*COMMON_FLAGS, *flags, *tf.sysconfig.get_compile_flags(), "-c", source, "-o", output)
    return output


def _run_compiler(*arguments: str | Path) -> str:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    return subprocess.run([*compiler, *arguments], check=True, capture_output=True, text=True).stdout
