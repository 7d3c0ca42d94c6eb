"""Nodes as real clusters publish them. Each is written from the source that it names, and none was recorded.

gfd        NVIDIA/k8s-device-plugin 1b826ac: internal/lm/, tests/expected-output*.txt
dra        kubernetes-sigs/dra-driver-nvidia-gpu 9593204: cmd/gpu-kubelet-plugin/
karpenter  aws/karpenter-provider-aws 1d92708: website/content/en/preview/reference/instance-types.md
azure      Azure/karpenter-provider-azure 352646f: pkg/apis/v1beta1/labels.go
gke        GoogleCloudPlatform/container-engine-accelerators 992db81: pkg/gpu/nvidia/version_visibility/,
               and labels as public manifests and tools for GKE use them
amd        ROCm/k8s-device-plugin ed76468: docs/user-guide/installation.md
amd-dra    ROCm/k8s-gpu-dra-driver 2622427: docs/demo.md, cmd/gpu-kubeletplugin/deviceinfo.go
dranet     kubernetes-sigs/dranet f258477: pkg/apis/attributes.go
dcgm       NVIDIA/dcgm-exporter d5e5f51: internal/pkg/rendermetrics/, etc/default-counters.csv
"""

from tests.support.kube_nodes import PCIE_ROOT, gpu, mig, nic, node, resource_slice

TYPE = "node.kubernetes.io/instance-type"
EFA = "vpc.amazonaws.com/efa"
H100 = {"product": "NVIDIA H100 80GB HBM3", "memory": "81559Mi"}
_LARGE = {"cpu": "191450m", "memory": "1938410Mi"}


def offering(name, pool, labels, resources, **fields):
    return node(name, pool, labels=labels, **_LARGE | fields, **{k: str(n) for k, n in resources.items()})


def discovered(name, pool, product, memory_mib, count=8, *, labels=(), resources=()):
    """gfd. Under the `single` strategy the product ends in -MIG-<profile>, and the rest is an instance's."""
    found = {
        "gpu.product": product,
        "gpu.memory": str(memory_mib),
        "gpu.count": str(count),
        "gpu.replicas": "1",
        "gpu.sharing-strategy": "none",
        "mig.strategy": "single",
        "cuda.driver-version.full": "580.82.07",
        "cuda.runtime-version.full": "13.0",
    } | dict(labels)
    labels = {f"nvidia.com/{key}": value for key, value in found.items()}
    return offering(name, pool, labels, {"nvidia.com/gpu": count} | dict(resources))


def eks_p5(name, pool, labels=(), **fields):
    """karpenter, with the device plugins of NVIDIA and EFA, and huge pages set aside."""
    known = {"name": "h100", "manufacturer": "nvidia", "count": "8", "memory": "81920"}
    labels = dict(labels) | {f"karpenter.k8s.aws/instance-gpu-{key}": value for key, value in known.items()}
    resources = {"nvidia.com/gpu": 8, EFA: 32, "hugepages-2Mi": "10562Mi", "hugepages-1Gi": 0}
    return offering(name, pool, labels | {TYPE: "p5.48xlarge"}, resources, **fields)


def gke(name, pool, machine, accelerator, count, **labels):
    """gke. Its device plugin states the driver in an annotation."""
    labels = {f"cloud.google.com/gke-{key.replace('_', '-')}": value for key, value in labels.items()}
    labels |= {TYPE: machine, "cloud.google.com/gke-accelerator": accelerator}
    taints = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
    (manifest,) = offering(name, pool, labels, {"nvidia.com/gpu": count}, taints=taints)
    manifest["metadata"]["annotations"] = {"cloud.google.com/cuda.driver-version.full": "580.126.20"}
    return (manifest,)


def amd_plugin(name, pool):
    """amd."""
    found = {"product-name": "AMD_Instinct_MI300X_OAM", "vram": "192G", "family": "AI", "device-id": "74a1"}
    taints = [{"key": "amd.com/gpu", "effect": "NoSchedule"}]
    labels = {f"amd.com/gpu.{key}": value for key, value in found.items()}
    return offering(name, pool, labels, {"amd.com/gpu": 8}, taints=taints)


def amd_dra(name, pool):
    """amd-dra: two whole cards, which have no UUID, and a partition, which has no address either."""

    def device(number, kind, **strings):
        strings |= {"type": kind, "productName": "AMD_Instinct_MI300X_OAM", PCIE_ROOT: f"pci000{number}:00"}
        attributes = {key: {"string": value} for key, value in strings.items()}
        attributes |= {"cardIndex": {"int": number}, "driverVersion": {"version": "6.12.12"}}
        capacity = {"memory": {"value": "196592Mi"}, "computeUnits": {"value": "304"}}
        return {"name": f"gpu-{number}-{128 + number}", "attributes": attributes, "capacity": capacity}

    devices = [
        device(0, "amdgpu-partition", parentPciAddr="0000:00:02.0"),
        *(device(number, "amdgpu", pciAddr=f"000{number}:00:02.0") for number in (1, 2)),
    ]
    return *node(name, pool), resource_slice(name, "gpu.amd.com", devices)


def hgx(name, pool, cards=8, **fields):
    """dra before it published the NUMA node, and dranet: four roots, and Ethernet beside the RDMA cards."""
    roots = [f"pci0000:{bus}" for bus in ("15", "37", "97", "b7")]
    ethernet = {"attributes": nic(roots[0], 0)["attributes"] | {"dra.net/rdma": {"bool": False}}}
    nics = [nic(roots[n * 4 // cards], n * 2 // cards) for n in range(cards)]
    gpus = [gpu(**H100, root=roots[n // 2]) for n in range(8)]
    return node(name, pool, gpus=gpus, nics=[ethernet, *nics], **_LARGE | fields)


def partitionable(name, pool, whole=True):
    """dra with DynamicMIG: partitions.go. Each instance that the card could hold consumes its counters."""

    def counters(sevenths, eighths, start, engines):
        amounts = {"multiprocessors": 16 * sevenths, "memory": f"{9984 * eighths}Mi", "ofa-engines": engines}
        amounts |= {f"memory-slice-{n}": 1 for n in range(start, start + eighths)}
        return {key: {"value": str(amount)} for key, amount in amounts.items()}

    def consuming(device, label, *size):
        uses = [{"counterSet": "gpu-0-counter-set", "counters": counters(*size)}]
        return device | {"name": label, "consumesCounters": uses}

    card = gpu(H100["product"], "79872Mi", uuid=f"GPU-{name}")
    devices = [consuming(card, "gpu-0", 7, 8, 0, 1)] if whole else []
    for profile, sevenths, eighths, starts in (
        ("1g.10gb", 1, 1, range(7)),
        ("1g.10gb+me", 1, 1, range(7)),
        ("3g.40gb", 3, 4, (0, 4)),
        ("7g.80gb", 7, 8, (0,)),
    ):
        instance = mig(profile, f"GPU-{name}", f"{9984 * eighths}Mi", product=H100["product"])
        stem, engines = f"gpu-0-mig-{profile.replace('.', '').replace('+', '-')}", int("me" in profile)
        devices += [consuming(instance, f"{stem}-{n}", sevenths, eighths, n, engines) for n in starts]
    published = resource_slice(name, "gpu.nvidia.com", devices)
    published["spec"]["sharedCounters"] = [{"name": "gpu-0-counter-set", "counters": counters(7, 8, 0, 1)}]
    return *node(name, pool), published


def consumable(name, pool, shares=None):
    """dra with ConsumableShares: consumable_shares.go. A claim that names no amount takes no memory."""
    card = gpu(**H100) | {"allowMultipleAllocations": True}
    valid = {"min": "0", "max": H100["memory"], "step": "1Mi"}
    card["capacity"]["memory"]["requestPolicy"] = {"default": "0", "validRange": valid}
    if shares:
        policy = {"default": "1", "validRange": {"min": "1", "max": str(shares), "step": "1"}}
        card["capacity"]["shares"] = {"value": str(shares), "requestPolicy": policy}
    return node(name, pool, gpus=[card])


def dcgm_page(*cards):
    """dcgm. Each card is its labels, and then its value of each series without the DCGM_FI_ in front."""
    lines = []
    for series in ("DEV_SM_CLOCK", "DEV_POWER_USAGE", "DEV_GPU_UTIL", "DEV_FB_USED", "PROF_GR_ENGINE_ACTIVE"):
        lines += [f"# HELP DCGM_FI_{series} A field of DCGM.", f"# TYPE DCGM_FI_{series} gauge"]
        for labels, values in cards:
            labels = labels | {"pci_bus_id": "00000000:19:00.0", "modelName": H100["product"]}
            written = ",".join(f'{key}="{value}"' for key, value in labels.items())
            lines += [f"DCGM_FI_{series}{{{written}}} {values[series]}"] if series in values else []
    return "\n".join(lines) + "\n"
