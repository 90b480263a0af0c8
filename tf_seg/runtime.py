"""Process-wide choices that must be made before TensorFlow loads. A variable that the user has set is left alone."""

import atexit
import contextlib
import gc
import hashlib
import os
import platform
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # TensorFlow announces oneDNN whatever the log level. The networks run under XLA, which ignores this switch.
    "TF_ENABLE_ONEDNN_OPTS": "0",
}
MEMORY = {
    # The system's allocator hands each step's buffers back, and then spends up to half of the next on page faults.
    "TF_CPU_ALLOCATOR_USE_BFC": "true",
    "XLA_FLAGS": "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
DEFAULTS = QUIET | MEMORY
PROGRAMS_KEPT = 64
_ROOM_FOR_PROGRAMS = 256 << 20
_EXECUTABLE_FIELD = 3  # of TensorFlow's XlaSerializedCacheEntry


def set_defaults(variables: Mapping[str, str] = DEFAULTS) -> None:
    """The command sets them all. The library sets only those of `MEMORY`, once a model is needed."""
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def speed_up_tensorflow() -> None:
    """Shortens the loading, tracing and compiling in a process that is tf-seg's own."""
    keep_compiled_programs()
    gc.set_threshold(100_000, 50, 100)  # Loading and tracing make millions of objects, and next to no garbage.
    atexit.register(gc.freeze)  # Nor need they be searched for any on the way out.


def keep_compiled_programs() -> None:
    """Lets XLA reuse the CPU programs of earlier commands. They are machine code, so each machine has its own."""
    from importlib.metadata import version

    import numpy as np
    import platformdirs

    machine = [
        platform.node(),
        np.show_config("dicts")["SIMD Extensions"],
        version("tensorflow"),
        os.getenv("XLA_FLAGS"),
    ]
    root = Path(os.environ.get("TF_SEG_CACHE") or platformdirs.user_cache_dir("tf-seg")).absolute() / "xla"
    folder = root / hashlib.sha256(repr(machine).encode()).hexdigest()[:16]
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        folder.mkdir(parents=True, exist_ok=True)
        _remove_damaged_programs(folder)
        # XLA writes a `.tmp` first, which a killed process leaves behind.
        programs = [*root.glob("*/*.pb"), *root.glob("*/*.tmp")]
        for program in sorted(programs, key=lambda path: path.stat().st_atime)[:-PROGRAMS_KEPT]:
            program.unlink()
        if shutil.disk_usage(folder).free > _ROOM_FOR_PROGRAMS:  # XLA fails where it cannot store a program.
            flags = f"--tf_xla_persistent_cache_directory={shlex.quote(str(folder))}"
            os.environ.setdefault("TF_XLA_FLAGS", f"{flags} --tf_xla_persistent_cache_device_types=CPU")


def _remove_damaged_programs(folder: Path) -> None:
    """XLA fails on a damaged program, and does not compile it again. Each is read once, and again if it changes."""
    record = folder / "checked"
    record.touch()
    checked, whole = record.read_bytes(), []
    for program in folder.glob("*.pb"):
        stamp = f"{program.name} {program.stat().st_size} {program.stat().st_ctime_ns}\n".encode()
        if stamp in checked or _is_whole(program):
            whole.append(stamp)
        else:
            program.unlink()
    record.write_bytes(b"".join(whole))


def _is_whole(program: Path) -> bool:
    """Whether it is a protocol buffer that reaches its last field, the machine code."""
    from google.protobuf import empty_pb2, message, unknown_fields

    try:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(program.read_bytes()))
    except message.DecodeError:
        return False
    return any(field.field_number == _EXECUTABLE_FIELD for field in fields)
