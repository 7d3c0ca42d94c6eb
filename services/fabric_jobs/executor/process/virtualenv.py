"""Makes a virtual environment that sees all that the running Python has, and installs only into itself.

The job's own Python runs this file, so it keeps to Python 3.8. `--system-site-packages` would not do: it
skips a virtual environment that this Python may itself be, and it leaves `torchrun` tied to this Python.
"""

import shutil
import site
import sys
import sysconfig
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path

_SCRIPT = """#!{python}
import sys
from {module} import {first}
if __name__ == "__main__":
    sys.exit({function}())
"""


def create(folder: Path) -> None:
    import venv  # which a trimmed Python may lack

    venv.create(folder, symlinks=True)
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    inherited = [*user_site, *site.getsitepackages()]
    packages = folder / f"lib/python{sysconfig.get_python_version()}/site-packages"
    # Sorted last, so that what the job installs as editable comes before what it inherits.
    (packages / "~inherited.pth").write_text(f"import site; list(map(site.addsitedir, {inherited!r}))\n")
    for distribution in metadata.distributions(path=inherited):
        for entry in distribution.entry_points:
            if entry.group == "console_scripts" and not (folder / "bin" / entry.name).exists():
                _write_script(folder / "bin", entry)
    if not util.find_spec("pip") and util.find_spec("ensurepip"):
        with suppress(SystemExit):  # Debian's says so when python3-venv is missing
            venv.create(folder, symlinks=True, with_pip=True)


def _write_script(folder: Path, entry: metadata.EntryPoint) -> None:
    module, _, function = (part.strip() for part in entry.value.partition("[")[0].partition(":"))
    words = {"module": module, "function": function, "first": function.partition(".")[0]}
    (folder / entry.name).write_text(_SCRIPT.format(python=folder / "python", **words))
    (folder / entry.name).chmod(0o755)


if __name__ == "__main__":
    try:
        create(Path(sys.argv[1]))
    except Exception as error:
        print(f"fabric: `setup` runs without a virtual environment of its own: {error!r}")
        shutil.rmtree(sys.argv[1], ignore_errors=True)
