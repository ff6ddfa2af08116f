"""Redis behind Sentinel, PostgreSQL and an S3 store, as processes on loopback."""

import json
import re
import secrets
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.stack import ROOT, free_port, until

TOOLS = ROOT / ".tools"
SERVICE = "skillcell"


class Servers(ExitStack):
    """Keeps each server's files and log in a folder, and kills them all at the end."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._ports, self._logs = folder, set(), {}

    def port(self):
        port = next(port for port in (free_port() for _ in range(100)) if port not in self._ports)
        self._ports.add(port)
        return port

    def spawn(self, name, *command, stop=signal.SIGKILL, env=None):
        (self.folder / name).mkdir(exist_ok=True)
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(list(map(str, command)), cwd=self.folder / name, env=env, stdout=log, stderr=log)
        self._logs[process] = self.folder / f"{name}.log"
        self.callback(process.wait)
        self.callback(process.send_signal, stop)
        return process

    def kill(self, process, how=signal.SIGKILL):
        del self._logs[process]
        process.send_signal(how)
        process.wait()

    def check_alive(self):
        for process, log in self._logs.items():
            assert process.poll() is None, log.read_text()[-2000:]

    def eventually(self, probe, *errors):
        def attempt():
            self.check_alive()
            with suppress(*errors):
                return probe()

        return until(attempt, 120)


@contextmanager
def frozen(processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


def documented_users(password):
    """The ACL lines for Redis and for Sentinel are taken from the manual, so that it cannot go stale."""
    manual = (ROOT / "docs/operations.md").read_text()
    found = re.findall(r"^user skillcell .*?(?=\n\S)", manual, re.MULTILINE | re.DOTALL)
    return [" ".join(one.split()).replace("PASSWORD", password) for one in found]


class Sentinels:
    """A master, two replicas and three Sentinels, which speak only TLS and have no default user."""

    def __init__(self, servers):
        self._servers, self._admin = servers, secrets.token_hex(8)
        self._certificate, self._key = servers.folder / "tls.pem", servers.folder / "tls.key"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=redis"
        files = ["-out", self._certificate, "-keyout", self._key]
        subprocess.run(
            [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True
        )
        password = secrets.token_hex(8)
        data_user, sentinel_user = documented_users(password)
        first, *others = (servers.port() for _ in range(3))
        data = [data_user, "appendonly yes", "appendfsync always", "maxmemory-policy noeviction", 'save ""']
        copying = secrets.token_hex(8)
        data += [f"user replica on >{copying} +psync +replconf +ping", "masteruser replica", f"masterauth {copying}"]
        data += ["repl-diskless-sync-delay 0"]
        self.nodes = {first: self._start(first, data)}
        self.nodes |= {port: self._start(port, [*data, f"replicaof 127.0.0.1 {first}"]) for port in others}
        servers.eventually(lambda: self._online(first) == 2, redis.RedisError)

        watching = [
            sentinel_user,
            f"sentinel monitor {SERVICE} 127.0.0.1 {first} 2",
            f"sentinel auth-user {SERVICE} admin",
            f"sentinel auth-pass {SERVICE} {self._admin}",
            f"sentinel down-after-milliseconds {SERVICE} 3000",
            f"sentinel failover-timeout {SERVICE} 10000",
            "sentinel sentinel-user admin",
            f"sentinel sentinel-pass {self._admin}",
        ]
        self.sentinels = [servers.port() for _ in range(3)]
        for port in self.sentinels:
            self._start(port, watching, "--sentinel")
        hosts = ",".join(f"127.0.0.1:{port}" for port in self.sentinels)
        self.url = f"rediss+sentinel://skillcell:{password}@{hosts}/{SERVICE}?ssl_ca_certs={self._certificate}"

    def _start(self, port, lines, *options):
        tls = [f"tls-{name}-file {self._certificate}" for name in ("cert", "ca-cert")]
        tls += [f"tls-key-file {self._key}", f"tls-port {port}", "tls-replication yes", "tls-auth-clients no"]
        users = ["user default off", f"user admin on >{self._admin} ~* &* +@all"]
        config = self._servers.folder / f"redis-{port}.conf"
        config.write_text("\n".join(["bind 127.0.0.1", "port 0", *tls, *users, *lines, ""]))
        return self._servers.spawn(f"redis-{port}", TOOLS / "redis-server", config, *options)

    def connect(self, port):
        tls = {"ssl": True, "ssl_ca_certs": str(self._certificate)}
        patience = {"retry": Retry(NoBackoff(), 0), "socket_timeout": 30}
        return redis.Redis("127.0.0.1", port, username="admin", password=self._admin, protocol=2, **tls, **patience)

    def _online(self, port):
        with self.connect(port) as node:
            return sum(isinstance(one, dict) and one["state"] == "online" for one in node.info("replication").values())

    def living(self):
        return [port for port, process in self.nodes.items() if process.poll() is None]

    def master(self):
        """Its port, once all Sentinels agree, know each other, and see every living replica follow it."""

        def settled():
            views = set()
            for port in self.sentinels:
                with self.connect(port) as sentinel:
                    master, replicas = sentinel.sentinel_master(SERVICE), sentinel.sentinel_slaves(SERVICE)
                up = frozenset(one["port"] for one in (master, *replicas) if one["flags"] in ("master", "slave"))
                views.add((master["port"], master["num-other-sentinels"], up))
            agreed = views == {(master["port"], 2, frozenset(self.living()))}
            return agreed and self._online(master["port"]) == len(self.living()) - 1 and master["port"]

        return self._servers.eventually(settled, redis.RedisError)


class Postgres:
    def __init__(self, servers):
        self._servers, self._port, password = servers, servers.port(), secrets.token_hex(8)
        (self._bin,) = TOOLS.glob("postgresql/usr/lib/postgresql/*/bin")
        (servers.folder / "password").write_text(password)
        options = ["--username=skillcell", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        command = self._command("initdb", "--pgdata=postgres", "--no-locale", "--no-sync", *options)
        subprocess.run(command, cwd=servers.folder, check=True, capture_output=True)
        self.url = f"postgresql://skillcell:{password}@127.0.0.1:{self._port}/postgres"
        self.start()

    def _command(self, program, *arguments):
        # It refuses to run as root, which the tests may be.
        return ["unshare", "--map-user=1000", "--map-group=1000", self._bin / program, *arguments]

    def start(self):
        command = self._command("postgres", "-D", ".", "-h", "127.0.0.1", "-p", self._port, "-k", "", "-c", "jit=off")
        self._process = self._servers.spawn("postgres", *command, stop=signal.SIGQUIT)
        self._servers.eventually(lambda: psycopg.connect(self.url), psycopg.OperationalError).close()

    def crash(self):
        self._servers.kill(self._process, signal.SIGQUIT)


def s3(servers):
    """Starts SeaweedFS with one bucket, and returns the variables that lead a service to it."""
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    identity = {"name": "skillcell", "credentials": [{"accessKey": key, "secretKey": secret}]}
    config = servers.folder / "s3.json"
    config.write_text(json.dumps({"identities": [identity | {"actions": ["Read", "Write", "List"]}]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": servers.port() for part in parts for kind in ("", ".grpc")}
    options = {"dir": ".", "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", **ports}
    options |= {"s3": "true", "s3.config": config, "s3.port.iceberg": 0}
    options |= {"master.volumeSizeLimitMB": 64, "volume.max": 32, "volume.minFreeSpace": "200MiB"}
    options |= {f"{part}.localSocket": f"{part}.sock" for part in ("filer", "s3")}
    flags = (f"-{name}={value}" for name, value in options.items())
    servers.spawn("s3", TOOLS / "seaweedfs/bin/weed", "server", *flags)

    filer, endpoint = (f"http://127.0.0.1:{ports[f'{part}.port']}" for part in ("filer", "s3"))
    with httpx2.Client(trust_env=False, timeout=60) as http:
        # A bucket is a folder of the filer, and comes into being with its first file.
        first = f"{filer}/buckets/files/ready"
        servers.eventually(lambda: http.put(first, content=b"1").is_success, httpx2.TransportError)
        servers.eventually(lambda: http.get(f"{endpoint}/files/ready").status_code == 403, httpx2.TransportError)
    return {
        "SKILLCELL_FILES_URL": "s3://files/skillcell",
        "AWS_ENDPOINT": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
    }
