"""Starting a script as the ranks of a process group on this machine."""

import contextlib
import os
import socket
import subprocess
import sys


def loopback_settings():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    return settings | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})


@contextlib.contextmanager
def started(script, *arguments, ranks=2, **options):
    """The processes of a run. Whatever still runs at the end of the block is killed."""
    settings = loopback_settings() | dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    command = [sys.executable, script, *map(str, arguments)]
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in map(str, range(ranks)):
            env = os.environ | settings | {"RANK": rank, "LOCAL_RANK": rank}
            process = subprocess.Popen(
                command, env=env, stdout=subprocess.PIPE, text=True, **options
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def outputs_of(script, *arguments, **options):
    """What each rank printed in a run to its end."""
    with started(script, *arguments, **options) as processes:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
        assert [process.returncode for process in processes] == [0] * len(processes)
    return outputs
