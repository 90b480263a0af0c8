"""Process-wide choices that must be made before TensorFlow loads. A variable that the user has set is left alone."""

import contextlib
import hashlib
import os
import platform
import shlex
from pathlib import Path

DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # TensorFlow announces oneDNN whatever the log level. The networks run under XLA, which ignores this switch.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # The system's allocator hands each step's buffers back, and then spends a quarter of the next on page faults.
    "TF_CPU_ALLOCATOR_USE_BFC": "true",
    "XLA_FLAGS": "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
PROGRAMS_KEPT = 64


def set_defaults() -> None:
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)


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
        (folder / "used").touch()
        for program in sorted(root.glob("*/*.pb"), key=lambda path: path.stat().st_atime)[:-PROGRAMS_KEPT]:
            program.unlink()
        flags = f"--tf_xla_persistent_cache_directory={shlex.quote(str(folder))}"
        os.environ.setdefault("TF_XLA_FLAGS", f"{flags} --tf_xla_persistent_cache_device_types=CPU")
