"""Cached trees of Debian suites, and commands that run inside them. Both take root."""

import hashlib
import shlex
import shutil
import subprocess
import sys

from support.paths import CACHE, cache_entry

ALIASES = {"12": "bookworm", "13": "trixie", "unstable": "sid"}
# All trees share the downloaded packages, as hard links.
ARCHIVES = CACHE / "debs"
DPKG_OPTIONS = ["force-unsafe-io", *(f"path-exclude=/usr/share/{part}/*" for part in ("doc", "info", "locale", "man"))]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def codename(suite):
    name = ALIASES.get(suite, suite)
    if name not in ALIASES.values():
        sys.exit(f"'{suite}' is no known Debian suite; choose from {', '.join([*ALIASES, *ALIASES.values()])}")
    return name


def mirror():
    """The Debian archive that this machine's apt uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    addresses = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    if not addresses:
        sys.exit("apt knows no Debian archive; add one to its sources, and run 'apt-get update'")
    return addresses[0]


def digest(*parts):
    """A short name for a cache entry that depends on `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def bootstrap(suite, packages, folder):
    ARCHIVES.mkdir(exist_ok=True)
    outer, inner = shlex.quote(str(ARCHIVES)), '"$1"/var/cache/apt/archives'
    link = "find {} -maxdepth 1 -name '*.deb' -exec ln -t {} {{}} + 2>/dev/null || true".format
    options = [
        "--variant=apt",
        "--skip=download/empty,essential/unlink",
        f"--include={','.join(packages)}",
        f"--setup-hook=mkdir -p {inner}; {link(outer, inner)}",
        f"--customize-hook={link(inner, outer)}",
        '--aptopt=Acquire::Check-Date "false"; Acquire::Check-Valid-Until "false"',
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
    ]
    log = folder.with_suffix(".log")
    print(f"making a tree of Debian {suite}, which takes some minutes; the log is {log}", file=sys.stderr)
    with log.open("w") as output:
        # In a mount namespace of its own, an interrupted run leaves nothing mounted in the tree.
        command = ["unshare", "--mount", "mmdebstrap", *options, suite, folder, mirror()]
        if subprocess.run(command, stdout=output, stderr=output, check=False).returncode:
            sys.exit(f"cannot make a tree of Debian {suite}:\n{log.read_text(errors='replace')[-3000:]}")


def tree(suite, packages):
    """The root of a tree of `suite` with `packages` installed. Delete it to get today's versions."""
    suite, packages = codename(suite), sorted(set(packages))
    with cache_entry(f"{suite}-{digest(packages)}") as folder:
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            bootstrap(suite, packages, partial)
            partial.rename(folder)
    return folder.resolve()


def chrooted(root, command, binds=(), cwd="/"):
    """The command line that runs `command` in the tree at `root`, with this machine's /proc, /sys and /dev.

    Each of `binds` is a directory that appears at its own path, or a pair of a directory and its path inside.
    The mounts end with the command, whose process id is that of the command line.
    """
    steps = []
    for bind in ("/proc", "/sys", "/dev", *binds):
        source, place = bind if isinstance(bind, tuple) else (bind, bind)
        target = f"{root}/{str(place).lstrip('/')}"
        steps += [["mkdir", "-p", target], ["mount", "--rbind", str(source), target]]
    # perf visits other mount namespaces. It comes back to the root of this one, so that must be the tree.
    steps += [["cd", str(root)], ["mount", "--no-mtab", "--move", ".", "/"]]
    enter = ["exec", "chroot", ".", "/usr/bin/env", "-C", str(cwd), f"PATH={PATH}", "LC_ALL=C.UTF-8"]
    script = " && ".join(map(shlex.join, [["mount", "--bind", str(root), str(root)], *steps, enter]))
    return ["unshare", "--mount", "sh", "-c", f'{script} "$@"', "sh", *map(str, command)]


def run(root, command, binds=(), cwd="/", check=True, **options):
    """Runs `command` as chrooted() describes. `options` are those of subprocess.run()."""
    return subprocess.run(chrooted(root, command, binds, cwd), check=check, **options)
