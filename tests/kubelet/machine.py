"""The guest as a node of the test cluster. It forgets all that it wrote when it ends."""

import base64
import json

import httpx
import yaml

from fabric_jobs.local.ports import LOOPBACK, free_port
from tests.kubelet import disk, qemu
from tests.support.servers import Server

NODE = "guest"
# With `restrict=on` these addresses exist only inside QEMU, and only the forwarded ports lead out.
ADDRESS, HOST = "10.0.2.15", "10.0.2.100"
API_PORT, S3_PORT, REGISTRY_PORT = 6443, 9000, 5000
S3_URL = f"http://{HOST}:{S3_PORT}"
# The kubelet serves /var/log, which lets a test look into a volume without starting a pod.
VOLUMES, VOLUME_COUNT = "/var/log/volumes", 64

_POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "cni0",
    "ipam": {
        "type": "host-local",
        "subnet": "10.0.2.0/24",
        "rangeStart": "10.0.2.128",
        "rangeEnd": "10.0.2.250",
    },
}


class Machine(Server):
    """Its `log()` is the console, with what the kubelet and containerd say."""

    def __init__(self, folder, control_plane, s3, registry):
        # The API server dials the port that the kubelet reports, so it is the same on both sides.
        port = free_port()
        forwarded = {API_PORT: control_plane.port, S3_PORT: s3.port, REGISTRY_PORT: registry.port}
        variables = f"NODE={NODE} ADDRESS={ADDRESS} VOLUMES={VOLUMES} VOLUME_COUNT={VOLUME_COUNT}"
        files = {
            "main.sh": f"{variables}\n{qemu.guest_file('node.sh')}",
            "Corefile": qemu.guest_file("Corefile"),
            "kubeconfig": _kubeconfig(control_plane),
            "kubelet.json": json.dumps(_kubelet_settings(port)),
            "cni/pods.conf": json.dumps(_POD_NETWORK),
            f"registries/{registry.host}/hosts.toml": f'[host."http://{HOST}:{REGISTRY_PORT}"]\n',
        }
        command = qemu.command(
            disk.kernel(),
            qemu.initramfs(folder, disk.kernel(), files),
            *qemu.drive(disk.disk(), "snapshot=on"),
            *("-netdev", _network(port, forwarded), "-device", "virtio-net-pci,netdev=net,romfile="),
        )
        super().__init__(folder, command, env=qemu.environment(folder))
        self._kubelet_url = f"https://{LOOPBACK}:{port}"

    def read(self, path):
        """The text of a file under /var/log, or None if there is no such file."""
        url = f"{self._kubelet_url}/logs/{path.removeprefix('/var/log/')}"
        # The kubelet signs its own certificate.
        answer = httpx.get(url, verify=False, trust_env=False, timeout=60)
        return None if answer.status_code == 404 else answer.raise_for_status().text


def _network(kubelet_port, forwarded):
    outward = (
        f"guestfwd=tcp:{HOST}:{inside}-cmd:busybox nc {LOOPBACK} {outside}"
        for inside, outside in forwarded.items()
    )
    inward = f"hostfwd=tcp:{LOOPBACK}:{kubelet_port}-{ADDRESS}:{kubelet_port}"
    return ",".join(["user", "id=net", "restrict=on", "ipv6=off", inward, *outward])


def _kubeconfig(control_plane):
    settings = yaml.safe_load(control_plane.kubeconfig.read_text())
    settings["clusters"][0]["cluster"] = {
        "server": f"https://{HOST}:{API_PORT}",
        "tls-server-name": "kubernetes.default.svc",
        "certificate-authority-data": base64.b64encode(control_plane.certificate.read_bytes()).decode(),
    }
    return yaml.safe_dump(settings)


def _kubelet_settings(port):
    """Its periods and thresholds are left as a real node has them."""
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": ADDRESS,
        "port": port,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "runtimeRequestTimeout": "10m",
        "makeIPTablesUtilChains": False,
        "hairpinMode": "none",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
    }
