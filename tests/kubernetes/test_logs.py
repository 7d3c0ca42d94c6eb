import asyncio
import subprocess
import sys

from fabric_jobs.executor.kubernetes.logs import PodLogs
from fabric_schemas.questions import LOG_PIECE_BYTES

POD = ("vision", "pod")


class Kubelet:
    def __init__(self, text, chunk_bytes=10_000):
        self.text, self.chunk_bytes, self.streams = text, chunk_bytes, 0

    async def stream(self, path, params):
        self.streams += 1
        for start in range(0, len(self.text), self.chunk_bytes):
            yield self.text[start : start + self.chunk_bytes]
            for _ in range(5):  # so that the reader sees each chunk alone
                await asyncio.sleep(0)


async def test_a_reader_costs_one_stream_however_long_the_log():
    kubelet = Kubelet(bytes(range(256)) * 4000)
    logs, read = PodLogs(kubelet), b""

    while piece := (await logs.read(POD, 15_001 + len(read))).data:
        assert len(piece) <= LOG_PIECE_BYTES
        read += piece

    assert (read, kubelet.streams) == (kubelet.text[15_001:], 1)


async def test_a_read_from_the_end_of_a_chunk_waits_for_the_next():
    """The kubelet sends line by line, so that is where every `--tail` starts."""
    logs = PodLogs(Kubelet(b"one\ntwo\nsix\n", chunk_bytes=4))
    assert [(await logs.read(POD, offset)).data for offset in (12, 8, 4)] == [b"", b"six\n", b"two\n"]
    logs.close()


def test_logs_follows_a_pod_into_the_store_without_a_gap(site, tmp_path):
    job = site.system.submit(
        {"command": f"echo first; until [ -e {tmp_path}/go ]; do sleep 0.1; done; seq 3 >&2"}
    )
    command = [sys.executable, "-m", "fabric_jobs.cli", "logs", job, "-f"]

    with subprocess.Popen(
        command, env={"FABRIC_STATE": site.system.folder}, stdout=subprocess.PIPE
    ) as follower:
        try:
            assert follower.stdout.readline() == b"first\n"
            assert site.client.job(job).runs[0].ended is None
            (tmp_path / "go").touch()
            assert follower.stdout.read() == b"1\n2\n3\n"
        finally:
            follower.kill()
