"""A gateway's answers as it sent them. Today's client would fill in and drop fields."""

import httpx

from fabric_jobs.client.discovery import find
from tests.support.waiting import wait_until


class PlainApi:
    def __init__(self, state):
        self._state = state
        self._http = httpx.Client(trust_env=False, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.close()

    def call(self, method, path, **options):
        address = find(state_dir=self._state)
        headers = {"Authorization": f"Bearer {address.token}"}
        answer = self._http.request(method, f"{address.url}/v1/{path}", headers=headers, **options)
        assert answer.is_success, f"{method} {path} gave {answer.status_code}: {answer.text}"
        return answer.json() if answer.content else None

    def get(self, path, **query):
        return self.call("GET", path, params=query)

    def submit(self, name, command, **job):
        return self.call("POST", "jobs", json={"name": name, "command": command, **job})["id"]

    def until(self, job, **wanted):
        """Wait for the job to show these values. It fails at once if the job ends otherwise."""

        def shown():
            view = self.get(f"jobs/{job}")
            if wanted.items() <= view.items():
                return view
            assert view["phase"] not in ("succeeded", "failed", "cancelled", "rejected"), view
            return None

        return wait_until(shown, f"{job} to show {wanted}")

    def until_it_prints(self, job, text):
        self.until(job, phase="running")
        wait_until(lambda: text in self.get(f"jobs/{job}/logs")["text"], f"{job} to print {text}")
