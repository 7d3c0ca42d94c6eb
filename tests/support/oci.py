"""Images pushed to a real registry, and the token service that a private registry trusts."""

import base64
import hashlib
import json
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import httpx
import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from fabric_jobs.local.ports import LOOPBACK
from tests.support.http_server import HttpServer

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
PLAIN_LAYER = "application/vnd.oci.image.layer.v1.tar"


def _digest(body):
    return f"sha256:{hashlib.sha256(body).hexdigest()}"


def describe(media_type, body):
    return {"mediaType": media_type, "digest": _digest(body), "size": len(body)}


def manifest_body(media_type, fields):
    return json.dumps({"schemaVersion": 2, "mediaType": media_type} | fields).encode()


class Repository(httpx.Client):
    def __init__(self, registry, name, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=f"{registry.url}/v2/{name}/", headers=headers, timeout=60)

    def put_blob(self, body):
        upload = httpx.URL(self.post("blobs/uploads/").raise_for_status().headers["location"])
        self.put(upload.copy_add_param("digest", _digest(body)), content=body).raise_for_status()

    def put_manifest(self, tag, media_type, fields):
        """Its description, with the registry's digest."""
        body = manifest_body(media_type, fields)
        answer = self.put(f"manifests/{tag}", content=body, headers={"Content-Type": media_type})
        return describe(media_type, body) | {
            "digest": answer.raise_for_status().headers["docker-content-digest"]
        }


def push_image(registry, name, platforms=("linux/amd64",), env=(), layer=b"layer", token=None):
    """Push `repository:tag`, as an index if it has several platforms, and give the registry's digest."""
    repository, tag = name.split(":")
    with Repository(registry, repository, token) as remote:
        remote.put_blob(layer)
        images = []
        for text in platforms:
            platform = dict(zip(("os", "architecture"), text.split("/"), strict=True))
            config = json.dumps(platform | {"config": {"Env": list(env)}}).encode()
            remote.put_blob(config)
            fields = {"config": describe(CONFIG, config), "layers": [describe(f"{PLAIN_LAYER}+gzip", layer)]}
            images.append(remote.put_manifest(tag, MANIFEST, fields) | {"platform": platform})
        top = remote.put_manifest(tag, INDEX, {"manifests": images}) if len(images) > 1 else images[0]
        return top["digest"]


class _TokenHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._grant(
            parse_qs(urlsplit(self.path).query), self.headers["Authorization"] == f"Basic {self.server.login}"
        )

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._grant(
            form,
            (form["grant_type"], form["refresh_token"]) == (["refresh_token"], [self.server.refresh_token]),
        )

    def _grant(self, asked, known):
        _, repository, _ = asked["scope"][0].split(":")
        actions = ["pull"] if known or repository.startswith("public/") else []
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": self.server.token(repository, actions)}).encode())


class TokenService(HttpServer):
    """Anyone may pull `public/...`, and `login` anything. `registry_config` makes a registry trust it."""

    login = base64.b64encode(b"fabric:example").decode()
    refresh_token = "example"

    def __init__(self, folder):
        super().__init__(_TokenHandler)
        self._key = ec.generate_private_key(ec.SECP256R1())
        name, now = x509.Name.from_rfc4514_string("CN=tokens"), datetime.now(UTC)
        self._certificate = x509.CertificateBuilder(
            name, name, self._key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
        ).sign(self._key, hashes.SHA256())
        (folder / "tokens.pem").write_bytes(self._certificate.public_bytes(Encoding.PEM))
        realm = f"http://{LOOPBACK}:{self.server_port}/token"
        trust = {"service": "registry", "issuer": "tokens", "rootcertbundle": str(folder / "tokens.pem")}
        self.registry_config = {"auth": {"token": trust | {"realm": realm}}}

    def token(self, repository, actions):
        access = [{"type": "repository", "name": repository, "actions": actions}]
        claims = {
            "iss": "tokens",
            "aud": "registry",
            "exp": datetime.now(UTC) + timedelta(hours=1),
            "access": access,
        }
        chain = [base64.b64encode(self._certificate.public_bytes(Encoding.DER)).decode()]
        return jwt.encode(claims, self._key, "ES256", headers={"x5c": chain})
