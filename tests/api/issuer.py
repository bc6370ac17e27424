"""An identity provider on loopback: it signs tokens and serves its keys."""

import functools
import ipaddress
import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ISSUER, AUDIENCE = "https://issuer.example/", "shunter"


@contextmanager
def loopback_server(answer, tls=None, authorizations=None):
    """Gives its URL. `answer(path, body)` gives the status and the body of each response."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if authorizations is not None:
                authorizations.append(self.headers["Authorization"])
            status, body = answer(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Location", "/moved")
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def private_ca(folder):
    """A self-signed certificate for loopback: its file, and a server's context that presents it."""
    key, name, now = private_key("tls", "ES256"), x509.Name.from_rfc4514_string("CN=issuer"), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "ca.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "ca.crt", folder / "tls.key")
    return folder / "ca.crt", tls


@functools.cache
def private_key(name, algorithm):
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    if algorithm.startswith("ES"):
        return ec.generate_private_key(
            {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}[algorithm]()
        )
    if algorithm != "RS256":
        return private_key(name, "RS256")
    return rsa.generate_private_key(65537, 1024 if name == "short" else 2048)


def jwk(name, algorithm="ES256", **members):
    public = private_key(name, algorithm).public_key()
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True), "kid": name, **members}


def claims(**changes):
    """None leaves a claim out."""
    given = {"iss": ISSUER, "aud": AUDIENCE, "sub": "alice", "exp": int(time.time()) + 86_400, **changes}
    return {name: value for name, value in given.items() if value is not None}


def token(key="first", algorithm="ES256", headers=None, **changes):
    headers = {"kid": key} if headers is None else headers
    return jwt.PyJWS().encode(json.dumps(claims(**changes)).encode(), private_key(key, algorithm), algorithm, headers)


class Issuer:
    url = None

    def __init__(self):
        self.keys = [jwk("first")]
        self.broken_answer = None
        self.fetches = 0
        self.may_answer = threading.Event()
        self.may_answer.set()

    @property
    def settings(self):
        return {"jwt_issuer": ISSUER, "jwt_audience": AUDIENCE, "jwt_jwks_url": f"{self.url}/keys"}

    def answer(self, path, _):
        self.fetches += 1
        self.may_answer.wait(20)
        return (path == "/keys" and self.broken_answer) or (200, json.dumps({"keys": self.keys}).encode())
