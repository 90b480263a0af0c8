"""A program that imports the library keeps its own process as it was."""

import os
import subprocess
import sys

# TensorFlow and Keras set some variables as they load, so each change is traced to the module that made it.
HOST = """
import logging, sys

def report_change(event, arguments):
    if event in ("os.putenv", "os.unsetenv"):
        frame = sys._getframe(1)
        while frame.f_globals["__name__"].partition(".")[0] in sys.stdlib_module_names:
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith(("tf_seg", "tf_ops")):
            print(arguments[0].decode())

sys.addaudithook(report_change)
import tf_seg

assert "tensorflow" not in sys.modules
print("imported")
tf_seg.build_model("randlanet", 3, 3, widths=[8], ratios=[4])
for name in tf_seg.__all__:
    getattr(tf_seg, name)
assert not any(logging.getLogger(name).handlers for name in (None, "tf_seg", "tf_ops"))

import tensorflow as tf

tf.get_logger().warning("a warning in Python")
try:
    tf.io.read_file("a warning in C++")
except tf.errors.NotFoundError:
    pass
"""


def test_the_library_prints_nothing_sets_only_how_memory_is_used_and_hides_none_of_tensorflows_messages(tmp_path):
    clean = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    host = subprocess.run([sys.executable, "-c", HOST], env=clean, cwd=tmp_path, capture_output=True, text=True)
    assert host.returncode == 0, host.stderr
    assert host.stdout.split() == ["imported", "TF_CPU_ALLOCATOR_USE_BFC", "XLA_FLAGS"]
    assert "a warning in Python" in host.stderr
    assert "a warning in C++" in host.stderr
