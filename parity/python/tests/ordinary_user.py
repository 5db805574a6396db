"""Runs `parity-test` without root and without user namespaces, as in a default container."""

import ctypes
import errno
import os
import platform
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from lockstep_check.program import find_program

NOBODY = 65534
UNSHARE, CLONE, SECCOMP = {"x86_64": (272, 56, 317), "aarch64": (97, 220, 277)}[platform.machine()]
CLONE3, LANDLOCK = 435, 444
NEW_USER_NAMESPACE = 0x10000000

_libc = ctypes.CDLL(None)


def has_landlock():
    return _libc.syscall(LANDLOCK, None, 0, 1) >= 3


def _install_filter(missing_calls):
    load, equals, has_bits, answer, fail, allow = 0x20, 0x15, 0x45, 0x06, 0x50000, 0x7FFF0000
    rules = [(load, 0, 0, 0)]
    for call in missing_calls:
        rules += [(equals, 0, 1, call), (answer, 0, 0, fail | errno.ENOSYS)]
    rules += [(equals, 1, 0, UNSHARE), (equals, 0, 3, CLONE), (load, 0, 0, 16), (has_bits, 0, 1, NEW_USER_NAMESPACE)]
    rules += [(answer, 0, 0, fail | errno.EPERM), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    assert _libc.prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert _libc.prctl(set_seccomp, by_filter, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0


def _link_or_copy(source, target):
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copy2(source, target)


class OrdinaryUser:
    """Under root it is `nobody`, who gets links to whatever it needs from folders that it may not enter."""

    def __init__(self, home):
        self.home = home
        self.is_switched = os.geteuid() == 0
        build = Path(shutil.which(find_program())).resolve().parent
        self.program = self._reachable(build / "parity-test")
        libraries = self._reachable(build / "lib")
        base = self._reachable(Path(sys.base_prefix))
        self.python = base / "bin" / f"python{sysconfig.get_python_version()}"
        (home / "tmp").mkdir()
        self.variables = {
            **{name: os.environ[name] for name in os.environ if name.startswith(("OMP_", "TF_", "KERAS_BACKEND"))},
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": f"{base}/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": f"{libraries}:{base}/lib",
            "PYTHONPYCACHEPREFIX": str(home / "bytecode"),
        }
        self.give(home)

    def _reachable(self, path):
        if not self.is_switched or all(folder.stat().st_mode & 0o001 for folder in path.parents):
            return path
        link = self.home / "links" / path.relative_to("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file():
            _link_or_copy(path, link)
            return link
        others = shutil.ignore_patterns("site-packages", "test") if path == Path(sys.base_prefix) else None
        shutil.copytree(path, link, copy_function=_link_or_copy, ignore=others, dirs_exist_ok=True)
        return link

    def add_frameworks(self):
        packages = Path(sysconfig.get_path("purelib"))
        reached = self._reachable(packages)
        self.variables["PYTHONPATH"] = str(reached)
        compiled = Path(sys.pycache_prefix or self.home, packages.relative_to("/"))
        if compiled.is_dir():
            shutil.copytree(compiled, self.home / "bytecode" / reached.relative_to("/"), copy_function=_link_or_copy)
            self.give(self.home / "bytecode")

    def give(self, folder):
        for path in [folder, *folder.rglob("*")] if self.is_switched else ():
            # A linked file is someone else's too.
            if path.is_dir() or path.lstat().st_nlink == 1:
                os.lchown(path, NOBODY, NOBODY)

    def new_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self.home))
        self.give(folder)
        return folder

    def start(self, command, folder, lacking=()):
        """`lacking` names system calls that the kernel is to be without."""
        ids = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if self.is_switched else {}
        return subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: _install_filter([CLONE3, *lacking]),
            **ids,
        )

    def run(self, command, folder, lacking=()):
        with self.start(command, folder, lacking) as process:
            output = process.communicate()[0]
        return process.returncode, output


@contextmanager
def ordinary_user():
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        yield OrdinaryUser(Path(home).resolve())


def snapshot(folder):
    """All that a check must leave as it was."""
    states = {}
    for path in [folder, *folder.rglob("*")]:
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        states[path] = (status.st_ino, status.st_mode, status.st_uid, status.st_mtime_ns, status.st_ctime_ns, content)
    return states
