"""Makes a wheel fit to publish: with the system's libraries, a manylinux tag, and the notices of all that it holds.

It needs auditwheel, patchelf and wheel on the PATH, and Debian's package database.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

# Each library that may go along, with its licence. The one under the GPL is the compiler's, with its runtime exception.
LICENCES = {
    "libOpenCL": "BSD-2-Clause",
    "libbz2": "bzip2-1.0.6",
    "libcrypto": "Apache-2.0",
    "libdnnl": "Apache-2.0",
    "libfmt": "MIT",
    "libgomp": "GPL-3.0-or-later WITH GCC-exception-3.1",
    "libhwy": "Apache-2.0",
    "libjpeg": "IJG AND BSD-3-Clause AND Zlib",
    "libpng16": "libpng-2.0",
    "libspdlog": "MIT",
    "libwebp": "BSD-3-Clause",
    "libwebpdemux": "BSD-3-Clause",
    "libzip": "BSD-3-Clause",
}
# By Debian's package: those that are compiled in.
HEADERS = {"libcli11-dev": "BSD-3-Clause", "libeigen3-dev": "MPL-2.0", "nlohmann-json3-dev": "MIT"}
# Debian's notices refer to these by name.
COMMON = ("Apache-2.0", "GPL-3", "MPL-2.0")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def packages_in(unpacked: Path) -> dict[str, str]:
    """Debian's package of each library that auditwheel has added, with its licence."""
    found = {}
    for library in sorted(unpacked.glob("*.libs/*")):
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
        if (stem := name.partition(".")[0]) not in LICENCES:
            raise SystemExit(f"The wheel would hold {name}, whose licence {Path(__file__).name} does not list")
        found[output_of("dpkg-query", "--search", f"*/{name}").partition(":")[0]] = LICENCES[stem]
    return found


def add_notices(unpacked: Path) -> None:
    (information,) = unpacked.glob("*.dist-info")
    folder = information / "licenses/bundled"
    folder.mkdir()
    packages = packages_in(unpacked) | HEADERS
    lines = [
        "Lockstep's wheel holds these libraries, unchanged. Debian has the source of each under its package's name.\n"
    ]
    for package, licence in sorted(packages.items()):
        shutil.copyfile(f"/usr/share/doc/{package}/copyright", folder / package)
        lines.append(f"{package} {output_of('dpkg-query', '--show', '--showformat=${Version}', package)}: {licence}")
    for name in COMMON:
        shutil.copyfile(f"/usr/share/common-licenses/{name}", folder / name)
    (folder / "NOTICE").write_text("\n".join(lines) + "\n")
    terms = sorted({term for licence in ("Apache-2.0", *packages.values()) for term in licence.split(" AND ")})
    fields = [f"License-Expression: {' AND '.join(terms)}"]
    fields += [f"License-File: bundled/{each.name}" for each in sorted(folder.iterdir())]
    metadata = information / "METADATA"
    metadata.write_text(re.sub(r"(?m)^License-Expression: .*$", "\n".join(fields), metadata.read_text(), count=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        output_of("auditwheel", "repair", "--only-plat", "--wheel-dir", work, options.wheel)
        output_of("wheel", "unpack", "--dest", work, *Path(work).glob("*.whl"))
        (unpacked,) = (each for each in Path(work).iterdir() if each.is_dir())
        add_notices(unpacked)
        output_of("wheel", "pack", "--dest-dir", options.folder, unpacked)


if __name__ == "__main__":
    main()
