"""Short ways to run a job on a `System`, and to read what it printed."""

import sys
import textwrap
import zipfile

from tests.support.waiting import wait_until


def python(program):
    return [sys.executable, "-c", textwrap.dedent(program)]


def printed(system, job, **which):
    return "".join(system.client.logs(job, **which))


def output_of(system, **request):
    """What a job printed. It must succeed."""
    job = system.run(request)
    assert job.phase == "succeeded", f"{job.message}\n{printed(system, job.id) if job.runs else ''}"
    return printed(system, job.id)


def started(system, saying="ready", **request):
    """Submit a job, and give its id once it has printed this."""
    job = system.submit(request)

    def has_said_it():
        view = system.client.job(job, wait_s=0.1)
        assert not view.phase.is_final, f"{view.message}\n{printed(system, job)}"
        return view.runs and saying in printed(system, job)

    wait_until(has_said_it, f"{job} to print {saying}")
    return job


def wheel(folder, name):
    """A package with a module and a command of its name, which prints the Python that runs it."""
    folder.mkdir(exist_ok=True)
    file, info = folder / f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{name}.py", "import sys\ndef main(): print(sys.prefix)")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", "")
    return file
