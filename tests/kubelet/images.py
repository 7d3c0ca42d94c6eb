"""Images that really run, and the two ways into the guest: a registry, or an archive."""

import io
import json
import tarfile
from dataclasses import dataclass, field, replace

from tests.kubelet import layers
from tests.support import oci

PATH = "PATH=/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True)
class Image:
    layers: tuple
    config: dict = field(default_factory=lambda: {"Env": [PATH]})

    def plus(self, layer):
        return replace(self, layers=(*self.layers, layer))

    def configured(self, **config):
        """With OCI's own fields: Entrypoint, Cmd, WorkingDir, User, and Env, which is added to."""
        return replace(
            self, config=self.config | config | {"Env": self.config["Env"] + config.get("Env", [])}
        )

    def parts(self):
        """Its manifest's fields, and the blobs that they name, by digest."""
        contents = [layer.read_bytes() for layer in self.layers]
        described = [oci.describe(oci.PLAIN_LAYER, content) for content in contents]
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in described]}
        settings = {"os": "linux", "architecture": "amd64", "config": self.config, "rootfs": rootfs}
        config = json.dumps(settings).encode()
        fields = {"config": oci.describe(oci.CONFIG, config), "layers": described}
        return fields, dict(zip(rootfs["diff_ids"], contents, strict=True)) | {
            fields["config"]["digest"]: config
        }


def helper(folder):
    return _helper_without_fabric().plus(layers.fabric_code(folder))


def busybox():
    return Image((layers.busybox_shell(),))


def python():
    """Like Docker's own: pip, venv and a shell, and no user 1000."""
    return Image((layers.python(), layers.pip_and_shell()))


def bare(applet):
    """Only /bin/APPLET: no shell, no libc and no /etc/passwd."""
    return Image((layers.lone_applet(applet),))


def preloaded():
    """By name. Busybox is not among them, so every run pulls a job's image in full."""
    return {
        "preloaded.invalid/pause:1": bare("sleep").configured(Entrypoint=["/bin/sleep", "2147483647"]),
        "preloaded.invalid/helper:1": _helper_without_fabric(),
        "preloaded.invalid/python:1": python(),
    }


def _helper_without_fabric():
    return Image((layers.python(), layers.helper_dependencies())).configured(User="10001")


def push(registry, repository, image):
    fields, blobs = image.parts()
    with oci.Repository(registry, repository) as remote:
        for content in blobs.values():
            remote.put_blob(content)
        remote.put_manifest("latest", oci.MANIFEST, fields)
    return f"{registry.host}/{repository}:latest"


def write_archive(file, named_images):
    """An OCI image layout, as `ctr images import` reads it."""
    blobs, index = {}, []
    for name, image in named_images.items():
        fields, contents = image.parts()
        manifest = oci.manifest_body(oci.MANIFEST, fields)
        index.append(
            oci.describe(oci.MANIFEST, manifest) | {"annotations": {"io.containerd.image.name": name}}
        )
        blobs |= contents | {index[-1]["digest"]: manifest}
    members = {f"blobs/{digest.replace(':', '/')}": content for digest, content in blobs.items()}
    members["index.json"] = oci.manifest_body(oci.INDEX, {"manifests": index})
    members["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
    with tarfile.open(file, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file
