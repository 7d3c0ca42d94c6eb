"""What the command finds when it starts, in images of several kinds."""

from tests.kubelet import images, layers
from tests.support.jobs import wheel


def test_an_image_needs_no_shell_no_libc_and_no_user(site):
    job = site.run({"image": site.push("bare", images.bare("id")), "command": ["id", "-u"]})

    assert job.phase == "succeeded", job.message
    assert site.log(job.id) == "1000\n"


def test_the_command_keeps_its_images_folder_and_variables(site, tmp_path):
    script = layers.of_files(tmp_path, {"/app/report": '#!/bin/sh\necho "$PWD $FLAVOUR $*"\n'})
    image = images.busybox().plus(script).configured(WorkingDir="/app", Env=["FLAVOUR=plain"], Cmd=["false"])

    job = site.run({"image": site.push("app", image), "command": ["./report", "$(FLAVOUR) $$"]})

    assert job.phase == "succeeded", job.message
    assert site.log(job.id) == "/app plain $(FLAVOUR) $$\n"


def test_a_job_keeps_its_images_entrypoint_and_chooses_its_folder(site, tmp_path):
    script = layers.of_files(tmp_path, {"/enter": '#!/bin/sh\nexport FLAVOUR=entered\nexec "$@"\n'})
    image = images.busybox().plus(script).configured(Entrypoint=["/enter"], Env=["PATH=/bin"])
    request = {"keep_entrypoint": True, "workdir": "/tmp", "expand": True, "env": {"PATH": "/opt:$PATH"}}

    job = site.run({"image": site.push("entered", image), "command": "echo $FLAVOUR $PWD $PATH", **request})

    assert site.log(job.id) == "entered /tmp /opt:/bin\n"


def test_a_stock_image_and_a_requirements_file_are_enough(site, python_image, tmp_path):
    wheel(tmp_path, "extra")
    (tmp_path / "requirements.txt").write_text("./extra-1-py3-none-any.whl")
    options = ["--image", python_image, "--setup", "pip install --quiet --no-index -r requirements.txt"]

    job = site.until(
        site.system.fabctl("run", "-d", "--json", *options, "--", "extra", cwd=tmp_path).json()["id"]
    )

    assert job.phase == "succeeded", site.log(job.id)
    assert site.log(job.id).split()[-1] == "/fabric/own/venv"
    [setup] = [interval for interval in site.client.timeline(job.id) if interval.code == "setting_up"]
    assert (setup.phase, setup.end) == ("preparing", job.runs[0].started)
    assert setup.end - setup.start > 2000


def test_the_teams_cache_outlives_a_pod(site):
    site.add_volume("team-cache")
    site.client.apply_config(
        site.config | {"kubernetes": site.config["kubernetes"] | {"cache_claim": "team-cache"}}
    )

    job = site.run({"command": "echo wheel > ~/.cache/pip/downloaded"})

    site.configure()
    assert (job.phase, site.read_volume("team-cache", "pip/downloaded")) == ("succeeded", "wheel\n")


def test_j2_the_user_has_a_name_though_the_image_does_not_know_it(site, python_image):
    script = "import getpass, grp, pwd; print(getpass.getuser(), pwd.getpwuid(1000)[0], grp.getgrgid(0)[0])"

    job = site.run({"image": python_image, "command": ["python", "-c", script]})

    assert job.phase == "succeeded", site.log(job.id)
    assert site.log(job.id) == "fabric fabric root\n"


def test_j16_a_secret_arrives_though_its_key_is_no_name_for_a_shell(site, python_image):
    site.add_secret("hub", {"hf-token": "dashed", "HF_TOKEN": "plain"})
    script = "import os; print(os.getenv('HF_TOKEN'), os.getenv('hf-token'))"

    job = site.run({"image": python_image, "command": ["python", "-c", script], "secrets": ["hub"]})

    assert site.log(job.id) == "plain dashed\n"


def test_j16_no_signal_is_ignored_or_blocked(site):
    # Not through a shell or Python, which would each change that for themselves.
    job = site.run({"command": ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]})

    assert site.log(job.id).split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
