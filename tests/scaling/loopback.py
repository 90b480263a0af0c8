"""Processes that talk to each other on this machine alone."""

import contextlib
import os
import socket
import subprocess
import sys


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def run_together(folder, commands, timeout=600):
    """Runs Python with each `(arguments, environment)` at once, and returns each one's exit status and output."""
    logs = [folder / f"process{index}.log" for index in range(len(commands))]
    with contextlib.ExitStack() as stack:
        processes = []
        for (arguments, extra), log in zip(commands, logs, strict=True):
            environment = os.environ | {"no_grpc_proxy": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""} | extra
            file = stack.enter_context(log.open("w"))
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)], stdout=file, stderr=file, env=environment
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        statuses = [process.wait(timeout) for process in processes]
    return statuses, [log.read_text() for log in logs]
