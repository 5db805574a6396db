"""Does a seeded sequence of operations in each of the folders 0, 1, ... and prints all that it can observe."""

import ctypes
import errno
import os
import random
import shutil
import stat
import sys
from pathlib import Path

NAMES = "abcd"
libc = ctypes.CDLL(None, use_errno=True)


def plant(folder, draw, depth=0):
    folder.mkdir()
    for name in NAMES:
        kind = draw.random()
        if kind < 0.45 and depth < 2:
            plant(folder / name, draw, depth + 1)
        elif kind < 0.75:
            (folder / name).write_text(f"original {kind}")
            (folder / name).chmod(draw.choice([0o644, 0o644, 0o444]))
        elif kind < 0.9:
            (folder / name).symlink_to("/".join(draw.choices(NAMES, k=draw.randint(1, 2))))
    folder.chmod(0o555 if depth > 0 and draw.random() < 0.1 else 0o755)


def describe(status):
    return stat.filemode(status.st_mode), stat.S_ISDIR(status.st_mode) or status.st_size, status.st_mtime == 1000


def write(path, flags, text):
    descriptor = os.open(path, flags, 0o644)
    try:
        return os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def through_descriptor(path, use):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return use(descriptor)
    finally:
        os.close(descriptor)


def rename_with(source, target, flags):
    if libc.renameat2(-100, source.encode(), -100, target.encode(), flags) != 0:
        raise OSError(ctypes.get_errno(), "")


def visit(path, root):
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), root), sorted(os.listdir()), sorted(os.listdir(".."))[:4]
    finally:
        os.chdir(root)


def tree(folder):
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    return [
        (
            entry.name,
            describe(entry.stat(follow_symlinks=False))[:2],
            os.readlink(entry) if entry.is_symlink() else tree(entry) if entry.is_dir() else Path(entry).read_text(),
        )
        for entry in entries
    ]


def operations(one, other, name, text, root):
    return {
        "overwrite": lambda: write(one, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, text),
        "append": lambda: write(one, os.O_WRONLY | os.O_CREAT | os.O_APPEND, text),
        "update": lambda: write(one, os.O_RDWR | os.O_NOFOLLOW, text),
        "create": lambda: write(one, os.O_WRONLY | os.O_CREAT | os.O_EXCL, text),
        "read": lambda: through_descriptor(one, lambda file: os.read(file, 99)),
        "truncate": lambda: os.truncate(one, 3),
        "stat": lambda: describe(os.stat(one))[:2],
        "lstat": lambda: describe(os.lstat(one))[:2],
        "access": lambda: os.access(one, os.W_OK),
        "list": lambda: sorted(os.listdir(one)),
        "mkdir": lambda: os.mkdir(one),
        "mkdirat": lambda: through_descriptor(one, lambda folder: os.mkdir(name, dir_fd=folder)),
        "rmdir": lambda: os.rmdir(one),
        "unlink": lambda: os.unlink(one),
        "unlinkat": lambda: through_descriptor(one, lambda folder: os.unlink(name, dir_fd=folder)),
        # What a failed removal leaves would depend on the order of the listing.
        "rmtree": lambda: shutil.rmtree(one, ignore_errors=True) if one.count("/") == 1 and "." not in one else None,
        "rename": lambda: os.rename(one, other),
        "rename unless taken": lambda: rename_with(one, other, 1),
        "exchange": lambda: rename_with(one, other, 2),
        "link": lambda: os.link(one, other, follow_symlinks=False),
        "symlink": lambda: os.symlink(name if len(text) % 2 else f"{root}/{name}", other),
        "readlink": lambda: os.readlink(one),
        "realpath": lambda: os.path.relpath(os.path.realpath(one, strict=True), root),
        "chmod": lambda: os.chmod(one, 0o555),
        "fchmod": lambda: through_descriptor(one, lambda file: os.fchmod(file, 0o755)),
        "futimens": lambda: through_descriptor(one, lambda file: os.utime(file, (9, 1000))) or describe(os.stat(one)),
        "chdir": lambda: visit(one, root),
    }


def run(root, draw, count):
    def path():
        parts = draw.choices(NAMES, k=draw.choice([1, 1, 2, 2, 3]))
        if len(parts) == 3 and draw.random() < 0.2:
            parts[1] = "."
        if len(parts) == 1 and draw.random() < 0.2:
            parts = ["..", root.name, *parts]
        return "/".join(parts) + ("/" if draw.random() < 0.05 else "")

    os.chdir(root)
    for number in range(count):
        one, other = path(), path()
        name, operation = draw.choice(list(operations(one, other, draw.choice(NAMES), str(number), root).items()))
        try:
            result = operation()
        except OSError as error:
            # Several things may be wrong at once, and any of them may be named.
            is_ambiguous = name.startswith(("rename", "exchange", "link")) or one.endswith("/")
            result = "refused" if is_ambiguous else errno.errorcode[error.errno]
        print(root.name, name, one, other, result)
    print(tree(root))


if __name__ == "__main__":
    top = Path.cwd()
    for seed in range(int(sys.argv[1])):
        run(top / str(seed), random.Random(seed), 150)
