"""A Python that has its framework imported already, for running hundreds of checks.

Importing PyTorch takes several times as long as checking a small script. `warm_python` starts one interpreter that
does the import, and gives a program for `--python` that has it fork for each script.
"""

import atexit
import ctypes
import gc
import importlib
import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CLIENT = """#!{python} -IS
import json, os, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect({address!r})
request = json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]).encode()
socket.send_fds(server, [request], [1])
sys.exit(1 if server.recv(1) else 0)
"""


@contextmanager
def warm_python(*modules: str) -> Iterator[str]:
    from lockstep_check.program import find_program

    # The library does nothing until a script's process enters its view.
    library = Path(shutil.which(find_program()) or "").resolve().parent / "lib/lockstep/private-files.so"
    with tempfile.TemporaryDirectory() as folder:
        address, client = str(Path(folder, "socket")), Path(folder, "python")
        client.write_text(_CLIENT.format(python=sys.executable, address=address))
        client.chmod(0o700)
        # As text, so that no check takes this file for one of the user's.
        with subprocess.Popen(
            [sys.executable, "-c", Path(__file__).read_text(), address, *modules],
            stdout=subprocess.PIPE,
            env={**os.environ, "LD_PRELOAD": str(library)},
        ) as server:
            assert server.stdout is not None
            server.stdout.readline()
            try:
                yield str(client)
            finally:
                server.kill()


def _run_script(connection: socket.socket) -> None:
    request, (output,), _, _ = socket.recv_fds(connection, 1 << 20, 1)
    sys.argv, folder, environment = json.loads(request)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if "LOCKSTEP_VIEW" in environment:
        ctypes.CDLL(None).lockstep_enter_view(os.fsencode(environment["LOCKSTEP_VIEW"]))
    os.chdir(folder)
    os.environ.update(environment)
    sys.path[:1] = [
        str(Path(sys.argv[0]).resolve().parent),
        *filter(None, environment.get("PYTHONPATH", "").split(":")),
    ]
    if "LOCKSTEP_CHECK" in environment:
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except Exception as error:
        sys.last_value = error
        sys.excepthook(*sys.exc_info())
        connection.send(b"1")
    # Taking the framework's modules apart would take longer than the script did.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _serve(address: str, modules: list[str]) -> None:
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    print(flush=True)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _run_script(connection)
        connection.close()


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2:])
