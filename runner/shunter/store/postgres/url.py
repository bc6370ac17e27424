"""Turns a URL that was written for libpq, JDBC or Prisma into what asyncpg needs.

asyncpg sends every option that it does not know to the server as a setting, and ignores some that it does know
unless `sslmode` agrees. An option that asks for safety is either honoured here or refused.
"""

import math
import os
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from shunter.errors import ConfigurationError

_URL = re.compile(r"[^:]*://(?P<user>[^/?]*@)?(?P<hosts>[^/?]*)(?P<database>[^?]*)\??(?P<query>.*)", re.DOTALL)
_LONGEST_NAME = 63  # in bytes; Postgres cuts a longer one short

_JDBC_NAMES = {
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
    "connectTimeout": "connect_timeout",
    "gssEncMode": "gssencmode",
    "requireAuth": "require_auth",
    "sslNegotiation": "sslnegotiation",
    "tcpKeepAlive": "keepalives",
}
# libpq reads these variables where the URL is silent, and so does asyncpg for the options that it knows.
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "sslcrl": "PGSSLCRL",
    "sslcrldir": "PGSSLCRLDIR",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
# These tune another client's pool, caches or logs. Shunter has settings of its own for that.
_FOR_OTHER_CLIENTS = frozenset({
    "client_encoding", "connection_limit", "load_balance_hosts", "loadBalanceHosts", "loggerLevel", "loginTimeout",
    "max_connection_lifetime", "max_idle_connection_lifetime", "pool_timeout", "prepareThreshold",
    "prepared_statement_cache_size", "reWriteBatchedInserts", "socket_timeout", "socketTimeout", "sslcompression",
    "statement_cache_size", "supa", "uselibpqcompat",
})  # fmt: skip
_VERIFY_INSTEAD = "To be sure of the server, put sslmode=verify-full in its place."
# For each option that asyncpg lacks: the values that demand nothing, and what to do about any other.
_UNSUPPORTED = {
    "channel_binding": (("disable", "prefer"), _VERIFY_INSTEAD),
    "gssdelegation": (("0",), "Remove it."),
    "gssencmode": (("disable", "allow", "prefer"), _VERIFY_INSTEAD),
    "hostaddr": ((), "Give the address as the host."),
    "require_auth": ((), _VERIFY_INSTEAD),
    "requirepeer": ((), "Protect the socket's folder with file permissions, and remove it."),
    "sslcertmode": (("allow",), "Remove it."),
    "sslcrldir": ((), "Give the revocation lists in one file, as sslcrl."),
    "sslidentity": ((), "Give the certificate and its key as PEM files, in sslcert and sslkey."),
    "sslsni": (("1",), "Remove it."),
    "targetServerType": (("any", "primary", "master", "preferPrimary"), "Shunter needs the primary."),
}
_TLS_OPTIONS = frozenset({
    "sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation",
    "ssl_min_protocol_version", "ssl_max_protocol_version",
})  # fmt: skip
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
# The value of `options` is split at spaces, which a backslash escapes.
_PATH_IN_OPTIONS = re.compile(r"(?:^|(?<!\\)\s)(?:-c\s*|--)search[_-]path=((?:\\.|[^\s\\])*)", re.IGNORECASE)
_NAME_IN_PATH = re.compile(r'"((?:[^"]|"")+)"|([^\s,"]+)')


@dataclass(frozen=True, repr=False)  # it holds the password
class PostgresUrl:
    dsns: list[str]  # one for each host
    connect_timeout: float | None  # for each host
    socket_options: list[tuple[int, int, int]]
    schemas: list[str]  # where Shunter's tables may be, the preferred one first; empty if the URL does not say
    search_path: str | None  # for users' sessions
    names_a_pooler: bool


def read_url(url: str) -> PostgresUrl:
    parts = _URL.fullmatch(url)
    assert parts  # the setting's validator has seen the scheme
    options = {name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable))}
    given = {_JDBC_NAMES.get(name, name): value for name, value in parse_qsl(parts["query"])}
    options |= {name: value for name, value in given.items() if name not in _FOR_OTHER_CLIENTS}
    if fallback := options.pop("fallback_application_name", None):
        options.setdefault("application_name", fallback)
    for name, (harmless, advice) in _UNSUPPORTED.items():
        if name in options and (value := options.pop(name)) not in harmless:
            source = "in the database URL" if name in given else f"from {_VARIABLES[name]}"
            raise ConfigurationError(f"Shunter's Postgres driver cannot honour {name}={value} {source}. {advice}")
    _settle_tls(options)
    search_path = _take_search_path(options)
    schemas = _take_schemas(options, search_path)
    connect_timeout = _take_number(options, "connect_timeout")
    socket_options = _take_socket_options(options)
    names_a_pooler = _take_flag(options, "pgbouncer", default=False)
    hosts = _take_hosts(options, parts["hosts"])
    if len(hosts) > 1:
        options.setdefault("target_session_attrs", "read-write")
    query = urlencode(options, quote_via=quote)
    dsns = [f"postgresql://{parts['user'] or ''}{host}{parts['database']}?{query}" for host in hosts]
    return PostgresUrl(dsns, connect_timeout or None, socket_options, schemas, search_path, names_a_pooler)


def _settle_tls(options: dict[str, str]) -> None:
    """Replace the other clients' ways of asking for TLS with the `sslmode` and `sslrootcert` that mean the same."""
    if options.get("ssl") in _SSL_MODES:  # as SQLAlchemy spells it for asyncpg
        modes = (options.pop("ssl"), options.get("sslmode", "disable"))
        options["sslmode"] = max(modes, key=_strictness)
    if (factory := options.pop("sslfactory", None)) == "org.postgresql.ssl.NonValidatingFactory":
        options.setdefault("sslmode", "require")
    elif factory:
        raise _wrong("sslfactory", "is a Java class. Put sslmode=verify-full in its place")
    if _take_flag(options, "requiressl", default=False):
        _require_mode(options, "requiressl", "require")
    if "ssl" in options:
        if _take_flag(options, "ssl", default=False):
            options.setdefault("sslmode", "verify-full")  # JDBC and node-postgres check the certificate and the host
            _require_mode(options, "ssl=true", "require")
        else:
            options.setdefault("sslmode", "disable")
    if accept := options.pop("sslaccept", None):
        _settle_prisma_tls(options, accept)
    if options.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public authority, so only the host's name proves anything.
        _require_mode(options, "sslrootcert=system", "verify-full")
    elif options.get("sslmode") != "disable":
        for name in {"sslrootcert", "sslcrl"} & options.keys():
            _require_mode(options, name, "require")  # asyncpg reads these files only from that mode up
        if "sslcrl" in options and options["sslmode"] == "require":
            options["sslmode"] = "verify-ca"
    _strictness(options.get("sslmode", "prefer"))
    _choose_authorities(options)
    for name in options.keys() - _TLS_OPTIONS:
        if name.lower().startswith(("ssl", "tls")):
            raise _wrong(name, "is not one that Shunter knows")


def _settle_prisma_tls(options: dict[str, str], accept: str) -> None:
    if accept not in ("strict", "accept_invalid_certs"):
        raise _wrong("sslaccept", "must be strict or accept_invalid_certs")
    authority = None if "sslkey" in options else options.pop("sslcert", None)  # to Prisma it is not the client's
    if accept == "strict":
        if options.get("sslmode") in ("prefer", "require", "verify-ca"):
            del options["sslmode"]
        _require_mode(options, "sslaccept=strict", "verify-full")
        if authority:
            options["sslrootcert"] = authority


def _choose_authorities(options: dict[str, str]) -> None:
    """`verify-full` trusts the system's authorities unless the URL or libpq's own file names others."""
    if options.get("sslmode") != "verify-full":
        return
    libpq_file = Path(os.path.expanduser("~/.postgresql/root.crt"))  # noqa: PTH111 (a pod may have no home)
    if options.get("sslrootcert", None if os.access(libpq_file, os.R_OK) else "system") == "system":
        if not (system_file := ssl.get_default_verify_paths().cafile):
            raise _wrong("sslrootcert", "must name a file, since this system has no file of certificate authorities")
        options["sslrootcert"] = system_file


def _require_mode(options: dict[str, str], asked_by: str, least: str) -> None:
    if _strictness(mode := options.setdefault("sslmode", least)) < _strictness(least):
        raise _wrong(asked_by, f"needs sslmode={least}, which sslmode={mode} contradicts")


def _strictness(mode: str) -> int:
    if mode not in _SSL_MODES:
        raise _wrong("sslmode", f"must be one of {', '.join(_SSL_MODES)}")
    return _SSL_MODES.index(mode)


def _take_search_path(options: dict[str, str]) -> str | None:
    """Poolers refuse or drop a path that is sent on connecting, so each transaction sets it instead."""
    switches = options.pop("options", "")
    paths = [re.sub(r"\\(.)", r"\1", path) for path in _PATH_IN_OPTIONS.findall(switches)]
    if others := _PATH_IN_OPTIONS.sub("", switches).strip():
        options["options"] = others
    return options.pop("search_path", paths[-1] if paths else None)


def _take_schemas(options: dict[str, str], search_path: str | None) -> list[str]:
    path = options.pop("currentSchema", search_path or "")
    names = [quoted.replace('""', '"') or bare.lower() for quoted, bare in _NAME_IN_PATH.findall(path)]
    if "schema" in options:
        names = [options.pop("schema")]
    if any(len(name.encode()) > _LONGEST_NAME or "\0" in name for name in names):
        raise _wrong("schema", f"must be a name of at most {_LONGEST_NAME} bytes, with no NUL")
    return names


def _take_socket_options(options: dict[str, str]) -> list[tuple[int, int, int]]:
    chosen = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(_take_flag(options, "keepalives", default=True)))]
    for name, constant in _TCP_OPTIONS.items():
        # As in libpq, 0 keeps the system's default, and so does an option that the system lacks.
        if (value := _take_number(options, name)) and hasattr(socket, constant):
            chosen.append((socket.IPPROTO_TCP, getattr(socket, constant), math.ceil(value)))
    return [(int(level), int(option), value) for level, option, value in chosen]


def _take_hosts(options: dict[str, str], in_address: str) -> list[str]:
    """Each as it is written in a URL. `host=` overrides the address, as it does for libpq and Prisma."""
    if "host" not in options:
        return in_address.split(",")
    hosts = options.pop("host").split(",")
    port_in_address = re.search(r":(\d+)$", in_address)
    ports = options.pop("port", port_in_address[1] if port_in_address else "").split(",")
    if len(ports) not in (1, len(hosts)):
        raise _wrong("port", "must give one port, or one for each host")
    written = []
    for host, port in zip(hosts, ports * len(hosts), strict=False):
        if host.startswith("/"):
            host = quote(host, safe="")
        elif host.count(":") > 1 and not host.startswith("["):
            host = f"[{host}]"
        written.append(f"{host}:{port}" if port and not re.search(r":\d+$", host) else host)
    return written


def _take_flag(options: dict[str, str], name: str, *, default: bool) -> bool:
    value = options.pop(name, str(default)).lower()
    if value not in ("true", "1", "false", "0"):
        raise _wrong(name, "must be true or false")
    return value in ("true", "1")


def _take_number(options: dict[str, str], name: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", value := options.pop(name, "0")):
        raise _wrong(name, "must be a number, 0 or more")
    return float(value)


def _wrong(option: str, problem: str) -> ConfigurationError:
    return ConfigurationError(f"The database URL's option {option} {problem}.")
