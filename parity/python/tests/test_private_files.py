"""The view of the file system that a side gets, tried without any framework."""

import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import file_operations
from checking import environment, run
from lockstep_check.program import find_program
from ordinary_user import LANDLOCK, SECCOMP, has_landlock, ordinary_user, snapshot

PYTHON = shlex.quote(sys.executable)


@pytest.fixture(scope="module")
def user():
    with ordinary_user() as made:
        yield made


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "data/deep").mkdir(parents=True)
    for name in ("notes", "data/one", "data/deep/two", "../outside"):
        (folder / name).write_text(f"{Path(name).name}\n")
    (folder / "link").symlink_to("data")
    return folder


def as_side(command, result):
    """The arguments that run a command in a view, with its output in the real folder `result`."""
    return ["check", f"{{ {command}\n}} >{result}/output 2>&1", "--writable", result]


@pytest.fixture
def view(project, tmp_path_factory):
    """Gives the output of a command as a side, which must leave all around the project as it was."""

    def output_of(command, **variables):
        result = tmp_path_factory.mktemp("result")
        before = snapshot(project.parent)
        arguments = [find_program(), *as_side(command, result)]
        subprocess.run(arguments, cwd=project, env={**environment(), **variables}, capture_output=True, check=False)
        assert snapshot(project.parent) == before
        return (result / "output").read_text()

    return output_of


def compile_c(folder, name, source, *flags):
    subprocess.run(["g++", "-x", "c++", "-", "-o", folder / name, *flags], input=source, text=True, check=True)


@pytest.mark.parametrize("lacking", [[], [LANDLOCK, SECCOMP]])
def test_random_operations_do_what_they_do_on_real_files(user, lacking):
    rounds = 60
    folder, result = user.new_folder(), user.new_folder()
    for seed in range(rounds):
        file_operations.plant(folder / str(seed), random.Random(seed + 1000 * len(lacking)))
    user.give(folder)
    command = [user.python, shutil.copy(file_operations.__file__, result), rounds]
    before = snapshot(folder)
    user.run([user.program, *as_side(shlex.join(map(str, command)), result)], folder, lacking)
    assert snapshot(folder) == before
    status, expected = user.run(command, folder)
    assert status == 0 and snapshot(folder) != before
    for seen, right in zip((result / "output").read_text().splitlines(), expected.splitlines(), strict=True):
        assert seen == right
    assert not list((user.home / "tmp").iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "echo more >>notes; echo new >../outside; cat notes ../outside",
        "mv data moved && ls -R . && cat moved/deep/two; cat link/one",
        "rm -r data && ls; mkdir data; ls -A data link/",
        "cp -a data copy && sed -i s/two/three/ copy/deep/two link/one && grep -r t copy data | sort",
        "mkdir -p a/b && cd a/b && /bin/pwd && realpath ../../link/one && echo x >../../link/x && ls ../../data",
        "tar cf all.tar data && rm -r data/deep && tar xf all.tar && find . -type f | sort",
        "chmod -R go= data; touch -d 2001-01-01 data notes; stat -c '%a %n' data data/one; date -r notes; date -r data",
        "mkfifo pipe; echo through >pipe & cat pipe",
        "ln notes hard; ln -s hard soft; echo more >>soft; cat notes; readlink -f soft",
        "exec 3<notes; echo replaced >/proc/self/fd/3; echo more >>/dev/fd/3; cat notes",
        "printf '#!/bin/sh -e\\necho $0 $1\\n' >tool; chmod +x tool; ./tool a; PATH=.:$PATH env tool b",
        "cp /bin/sh shell; printf '#!./shell\\nreadlink /proc/$$/exe\\n' >tool; chmod +x tool; ./tool",
        "env -i /bin/sh -c 'echo cleared >notes'; LD_PRELOAD=libm.so.6 sh -c 'echo replaced >>notes'; cat notes",
        "echo 'int main() { return 7; }' >a.cc; g++ a.cc -o a.out; ./a.out; echo $?",
        "git init -q . && git add . && git mv notes other && git status --short",
    ],
)
def test_common_programs_see_what_they_would(view, project, command):
    seen = view(command)
    assert seen == subprocess.run(f"exec 2>&1; {command}", shell=True, cwd=project, stdout=-1, text=True).stdout


LIBC_USER = r"""
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <filesystem>
#include <fstream>
#define SHOW(call) printf("%s: %ld\n", #call, (long)(call))
int main(int count, char**) {
  setbuf(stdout, nullptr);
  FILE* stream = fopen("notes", "a");
  fputs("fopen\n", stream);
  fputs("freopen\n", freopen("link/one", "r+", stream));
  fclose(stream);
  fputs("same stream\n", stream = freopen(nullptr, "a", fopen("../outside", "r")));
  fclose(stream);
  SHOW(fopen("notes", "wx"));
  std::ofstream("data/stream") << "ofstream\n";
  SHOW(write(open("data/deep/two", count), "2", 1));
  SHOW(write(creat("made", 0600), "creat\n", 6));
  SHOW(write(syscall(SYS_openat, AT_FDCWD, "notes", O_WRONLY), "N", 1));
  SHOW(syscall(SYS_renameat2, AT_FDCWD, "data/deep", AT_FDCWD, "data/shallow", 0));
  char file[] = "data/XXXXXX", folder[] = "XXXXXX", text[4096] = "";
  SHOW(mkstemp(file) > 0 && mkdtemp(folder) && rename(file, "data/temporary") == 0 && remove(folder) == 0);
  SHOW(fputs("x", tmpfile()));
  SHOW(fsetxattr(open("data", O_RDONLY), "user.kind", "set", 3, 0));
  SHOW(getxattr("data", "user.kind", text, 9));
  dirent** names;
  for (int i = 0, n = scandir("data", &names, nullptr, alphasort); i < n; ++i) puts(names[i]->d_name);
  int listed = open("data", O_RDONLY), size = 0;
  for (int more; (more = syscall(SYS_getdents64, listed, text, 64)) > 0;) size += more;
  SHOW(size);
  glob_t found;
  SHOW(glob("*/s*", 0, nullptr, &found));
  for (size_t i = 0; i < found.gl_pathc; ++i) puts(found.gl_pathv[i]);
  puts(realpath("link/shallow/../stream", text));
  struct statvfs space;
  SHOW(statvfs("made", &space));
  std::filesystem::copy("../answer.so", "data/shallow");
  SHOW(((int (*)())dlsym(dlopen("link/shallow/answer.so", RTLD_NOW), "answer"))());
  SHOW(dlopen("libbeside.so", RTLD_NOW) != nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, "data/shallow");
  posix_spawn_file_actions_addopen(&actions, 1, "../one", O_WRONLY | O_APPEND, 0);
  const char* arguments[] = {"sh", "-c", "echo spawned; rm answer.so", nullptr};
  pid_t child;
  SHOW(posix_spawnp(&child, "sh", &actions, nullptr, (char**)arguments, nullptr));
  wait(nullptr);
  clearenv();
  SHOW(system("echo system >>notes"));
  clearenv();
  SHOW(pclose(popen("echo popen >>notes", "r")));
  SHOW(fchdir(open("data/shallow", O_RDONLY)));
  puts(getcwd(nullptr, 0));
  execlp("sh", "sh", "-c", "cd ../..; tail notes made ../outside data/one data/*/*", nullptr);
}
"""


def test_the_functions_of_libc_do_what_they_do_on_real_files(view, project):
    compile_c(project.parent, "answer.so", 'extern "C" int answer() { return 42; }', "-shared", "-fPIC")
    shutil.copy(project.parent / "answer.so", project.parent / "libbeside.so")
    compile_c(project.parent, "user", LIBC_USER, "-std=c++17", "-w", "-O1", "-D_FORTIFY_SOURCE=2", "-Wl,-rpath,$ORIGIN")
    seen = view("../user")
    assert seen == subprocess.run(["../user"], cwd=project, capture_output=True, text=True, check=True).stdout
    assert "42" in seen and "spawned" in seen


def test_a_socket_is_bound_in_the_view_and_keeps_its_name(view, project):
    (project / "talk.py").write_text(
        "import os\nfrom multiprocessing.connection import Client, Listener\n"
        "listener = Listener('data/socket')\nClient(listener.address).send('heard')\n"
        "print(listener.address, listener.accept().recv(), sorted(os.listdir('data')))\n"
    )
    assert view(f"{PYTHON} talk.py") == "data/socket heard ['deep', 'one', 'socket']\n"


def test_writers_that_race_for_the_first_copy_lose_nothing(view):
    assert view("for i in $(seq 40); do echo $i >>data/deep/two & done; wait; wc -l <data/deep/two") == "41\n"


def test_a_process_sees_at_once_what_another_has_changed(view, project):
    (project / "watch.py").write_text(
        "import os\nfor change in ('true', 'touch data/deep/new', 'mv data/deep gone'):\n"
        "    os.system(change)\n    print([os.path.exists(f'data/deep/{name}') for name in ('two', 'new')])\n"
    )
    assert view(f"{PYTHON} watch.py") == "[True, False]\n[True, True]\n[False, False]\n"


def test_the_workspace_is_not_listed(view, tmp_path_factory):
    assert view('ls -A "$TMPDIR"', TMPDIR=str(tmp_path_factory.mktemp("empty"))) == ""


def test_what_the_user_may_not_do_still_fails(user):
    folder, result = user.new_folder(), user.new_folder()
    (folder / "closed").mkdir()
    for name in ("fixed", "closed/open"):
        (folder / name).write_text("original\n")
    (folder / "fixed").chmod(0o444)
    (folder / "closed").chmod(0o555)
    user.give(folder)
    command = "echo x >>fixed; echo x >>closed/open; touch closed/new; rm -f closed/open; mv closed/open .; cat */open"
    if user.is_switched:
        for name, mode in (("roots", 0o755), ("shared", 0o1777)):
            (folder / name).mkdir()
            (folder / name).chmod(mode)
            (folder / name / "file").touch(0o644)
        command += "; echo x >>roots/file; mkdir roots/new; chmod 666 roots/file; touch roots/file; rm -f */file"
    user.run([user.program, *as_side(command, result)], folder)
    seen = (result / "output").read_text()
    assert seen.count("Permission denied") == (8 if user.is_switched else 4)
    assert seen == user.run(["/bin/sh", "-c", command], folder)[1].replace("/bin/sh:", "sh:")


STATIC_USER = r"""
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int main() {
  FILE* stream = fopen("notes", "a+");
  if (!stream) return perror("notes"), 1;
  fputs("more", stream);
  fclose(stream);
  umask(077);
  mkdir("folder", 0777);
  renameat(AT_FDCWD, "notes", open("folder", O_RDONLY), "moved");
  symlink("folder/moved", "link");
  fchmod(open("static", O_RDONLY), 0700);
  const timespec times[2] = {{1, 0}, {2, 0}};
  utimensat(AT_FDCWD, "link", times, 0);
  write(creat("made", 0666), "made", 4);
  char text[99] = "";
  read(open("link", O_RDONLY), text, 98);
  struct stat status;
  stat("link", &status);
  dprintf(open("/dev/stdout", O_WRONLY | O_APPEND), "%s %ld %d ", text, status.st_mtime, access("notes", F_OK));
}
"""


@pytest.fixture
def static_folder(user):
    folder = user.new_folder()
    (folder / "notes").write_text("original")
    compile_c(folder, "static", STATIC_USER, "-static", "-w")
    user.give(folder)
    before = snapshot(folder)
    yield folder
    assert snapshot(folder) == before


def test_calls_that_go_past_libc_are_private_too(user, static_folder):
    result = user.new_folder()
    command = "./static | cat; stat -c %a folder static; cat made"
    user.run([user.program, *as_side(command, result)], static_folder, [LANDLOCK])
    assert (result / "output").read_text() == "originalmore 2 -1 700\n700\nmade"


@pytest.mark.parametrize(
    ("lacking", "words"),
    [([SECCOMP], "notes: Permission denied"), ([SECCOMP, LANDLOCK], "static was not started: it is linked statically")],
)
def test_writes_that_cannot_be_made_private_are_refused(user, static_folder, lacking, words):
    if LANDLOCK not in lacking and not has_landlock():
        pytest.skip("the kernel has no Landlock")
    status, output = user.run([user.program, "check", "./static"], static_folder, lacking)
    assert status == 2 and words in output


def test_caches_are_real_but_not_a_project_inside_one(tmp_path):
    folder = tmp_path / "cache/project"
    folder.mkdir(parents=True)
    variables = {**environment(), "XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HOME": str(tmp_path / "hub/new")}
    command = 'echo 1 >../cached; echo 2 >own; echo 3 >moved; mv moved "$HF_HOME"; mv ../project ../other'
    subprocess.run([find_program(), "check", command], cwd=folder, env=variables, capture_output=True, check=False)
    assert (tmp_path / "cache/cached").read_text() == "1\n" and (tmp_path / "hub/new/moved").read_text() == "3\n"
    assert not list(folder.iterdir())


def test_writable_paths_are_real(project):
    run(project, "echo 1 >link/one; echo 2 >fresh/two; echo 3 >notes", "--writable", "data", "--writable", "fresh")
    assert [(project / name).read_text() for name in ("data/one", "fresh/two", "notes")] == ["1\n", "2\n", "notes\n"]


def test_a_failed_sides_files_are_kept_and_never_overwritten(project):
    run(project, "echo more >>data/one; mkdir empty; echo new >../outside; false", "--keep", "kept")
    left = project / "kept/left"
    assert sorted(path.name for path in left.iterdir()) == ["_elsewhere", "data", "empty"]
    assert (left / "data/one").read_text() == "one\nmore\n"
    assert (left / "_elsewhere" / project.parent.relative_to("/") / "outside").read_text() == "new\n"
    before = snapshot(project)
    assert "kept/left is not an empty folder" in run(project, "true", "--keep", "kept").stderr
    assert snapshot(project) == before


def test_trackers_are_offline_unless_the_user_says_otherwise(view):
    assert view("echo $WANDB_MODE $NEPTUNE_MODE", NEPTUNE_MODE="async") == "offline async\n"


def test_a_librarys_bytecode_outlasts_the_check(view, project, tmp_path_factory):
    (project.parent / "library.py").touch()
    cache = str(tmp_path_factory.mktemp("cache"))
    command = f"PYTHONPATH=.. {PYTHON} -v -c 'import library' 2>&1 | grep -c 'library.*pyc matches'"
    variables = {"XDG_CACHE_HOME": cache, "PYTHONPYCACHEPREFIX": "", "PYTHONDONTWRITEBYTECODE": ""}
    assert [view(command, **variables) for _ in range(2)] == ["0\n", "1\n"]


def test_the_bytecode_of_a_private_file_does_not_pass_for_the_original(view, project, tmp_path_factory):
    (project / "rate.py").write_text("print(1)\n")
    os.utime(project / "rate.py", (9, 9))
    variables = {"PYTHONPYCACHEPREFIX": str(tmp_path_factory.mktemp("bytecode")), "PYTHONDONTWRITEBYTECODE": ""}
    importing = f"{PYTHON} -c 'import rate'"
    assert view(f"echo 'print(2)' >rate.py; touch -d @9 rate.py; {importing}", **variables) == "2\n"
    assert view(importing, **variables) == "1\n"


def test_the_library_needs_only_libc():
    library = Path(shutil.which(find_program())).resolve().parent / "lib/lockstep/private-files.so"
    headers = subprocess.run(["objdump", "-p", library], capture_output=True, text=True, check=True).stdout
    needed = [line.split()[1] for line in headers.splitlines() if "NEEDED" in line]
    assert needed and all(name.startswith(("libc.so", "libdl.so", "ld-linux")) for name in needed), needed
