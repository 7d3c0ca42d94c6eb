"""Tokens and OpenID Connect, against a provider that the test runs on loopback."""

import json
import time
from http.server import BaseHTTPRequestHandler

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from fabric_jobs.cli.main import main
from fabric_jobs.gateway import access, oidc
from fabric_jobs.gateway.access import Doorkeeper
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.limits import TeamRates
from fabric_jobs.gateway.settings import GatewaySettings
from fabric_jobs.runtime.settings import StartError, read_settings
from fabric_schemas.api.access import Caller
from tests.support.http_server import HttpServer


class Provider(HttpServer):
    def __init__(self):
        super().__init__(Pages)
        self.rotate("first")

    def rotate(self, key_id):
        self.key_id, self.key = key_id, ec.generate_private_key(ec.SECP256R1())

    def token(self, key=None, algorithm="ES256", **claims):
        usual = {"iss": self.url, "aud": "fabric", "sub": "ada", "groups": ["ml"], "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(claims, self.key if key is None else key, algorithm, {"kid": self.key_id})


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)
        pages = {
            "/.well-known/openid-configuration": {"jwks_uri": f"{self.server.url}/keys"},
            "/keys": {"keys": [key | {"kid": self.server.key_id}]},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(pages[self.path]).encode())


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(oidc, "_FETCH_GAP_S", 0)
    with Provider() as server:
        yield server


@pytest.fixture
def door(provider, tmp_path):
    groups = {
        "ml": {"role": "submitter", "teams": ["vision"]},
        "audit": {"role": "Viewer", "teams": "Speech"},
    }
    file = tmp_path / "access.yaml"
    file.write_text(json.dumps({"oidc": {"issuer": provider.url, "audience": "fabric", "groups": groups}}))
    return Doorkeeper(None, file)


async def status_of(door, token):
    try:
        await door.identify(token)
    except Refusal as refusal:
        return refusal.details.status
    return 200


async def test_groups_add_up_and_a_rotated_key_is_fetched(provider, door):
    ada = Caller(name="ada", submits_to=("vision",), reads=("speech", "vision"))
    assert await door.identify(provider.token(groups=["ml", "audit", "chess"])) == ada
    old = provider.token()
    provider.rotate("second")
    assert [await status_of(door, token) for token in (provider.token(), old)] == [200, 401]


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        pytest.param({"exp": 1}, 401, id="expired"),
        pytest.param({"exp": None}, 401, id="never expires"),
        pytest.param({"aud": "another"}, 401, id="audience"),
        pytest.param({"iss": "another"}, 401, id="issuer"),
        pytest.param({"key": ec.generate_private_key(ec.SECP256R1())}, 401, id="key"),
        pytest.param({"key": "k" * 32, "algorithm": "HS256"}, 401, id="shared secret"),
        pytest.param({"key": "", "algorithm": "none"}, 401, id="unsigned"),
        pytest.param({"groups": ["chess"]}, 403, id="no role"),
    ],
)
async def test_a_token_is_refused(provider, door, changes, status):
    assert await status_of(door, provider.token(**changes)) == status


async def test_known_keys_outlast_an_outage_of_the_provider(provider, door, monkeypatch):
    await door.identify(provider.token())
    provider.shutdown()
    provider.server_close()
    monkeypatch.setattr(oidc, "_KEYS_FRESH_S", 0)
    assert await status_of(door, provider.token()) == 200


async def test_a_token_is_added_and_revoked_while_running_and_a_bad_file_changes_nothing(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(access, "_REREAD_S", 0)
    with pytest.raises(SystemExit):
        main(["token", "ada", "--team", "vision"])
    token, entry = capsys.readouterr().out.splitlines()
    file = tmp_path / "access.yaml"
    file.write_text("tokens: []")
    door = Doorkeeper(None, file)
    for text, status in ((f"\ufefftokens:\r\n{entry}\r\n", 200), ("tokens: [", 200), ("tokens: []", 401)):
        file.write_text(text)
        assert await status_of(door, token) == status


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.1"])
def test_the_gateway_does_not_start_without_authentication(monkeypatch, host):
    monkeypatch.setenv("FABRIC_HOST", host)
    with pytest.raises(StartError, match="FABRIC_TOKEN_FILE or FABRIC_ACCESS_FILE"):
        read_settings(GatewaySettings)


def test_a_rate_limit_is_each_teams_own_and_a_large_sweep_leaves_a_debt():
    now = 0
    rates = TeamRates(per_second=2, burst=10, clock=lambda: now)
    rates.spend("vision", 15)
    with pytest.raises(Refusal) as refused:
        rates.spend("vision")
    assert (refused.value.details.status, refused.value.headers) == (429, {"Retry-After": "3"})
    rates.spend("speech", 10)
    now = 3
    rates.spend("vision")
