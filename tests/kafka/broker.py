"""A real Apache Kafka for tests and benchmarks: in Docker where that runs, else from Maven's jars."""

import os
import random
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import trustme
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

VERSION = "4.3.1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stream-app")
USER, PASSWORD = "tester", "correct-horse-battery"
SCOPE = "kafka"
LIMITED_USER = "limited"
"""It may do only what ACLs allow it."""
# The quickest to start, for a JVM that lives a few minutes.
JAVA = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions"]
JAVA += ["-XX:-BytecodeVerificationRemote"]
_LISTENERS = {"PLAIN": "PLAINTEXT", "TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "CONTROLLER": "PLAINTEXT"}
_SECURITY = "org.apache.kafka.common.security"


class NoBroker(Exception):
    pass


class Broker:
    """One node on loopback, with a listener for each kind of security. `bootstrap` is the one without any."""

    def __init__(self, joining=None, replicas=1):
        """`joining` is the first node of a cluster, which is also its controller."""
        self._first, self._replicas, self._joined = joining or self, replicas, 0
        self._first._joined += 1
        self.node_id = self._first._joined
        self._folder = tempfile.TemporaryDirectory(prefix="kafka-")
        self.folder = Path(self._folder.name)
        self.ports = dict(zip(_LISTENERS, free_ports(len(_LISTENERS)), strict=True))
        self.bootstrap = self.address("PLAIN")
        self.authority = joining.authority if joining else trustme.CA()
        self.ca_file = str(self.folder / "ca.pem")

    def __enter__(self):
        self._node = _Container(self) if docker_runs() else _Process(self)
        self.authority.cert_pem.write_to_path(self.ca_file)
        self.authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.folder / "node.pem")
        _as_pkcs8(self.folder / "node.pem")
        settings = self._settings(self._node.files, self._node.data, self._node.interface)
        (self.folder / "node.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._node.remove()
        self._folder.cleanup()

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def description(self):
        """What makes a `SharedBroker` of it."""
        authority = [self.authority.cert_pem.bytes(), self.authority.private_key_pem.bytes()]
        return {"folder": str(self.folder), "ports": self.ports, "authority": authority}

    def start(self):
        self._node.start()
        self.admin = _admin(self.bootstrap)
        deadline = time.monotonic() + 180
        while time.monotonic() < deadline and self._node.is_running():
            try:
                if self.node_id in self.admin.list_topics(timeout=1).brokers:
                    return
            except KafkaException:
                pass
            time.sleep(0.1)
        raise RuntimeError(f"Kafka did not start:\n{self._node.output()[-3000:]}")

    def kill(self):
        """As `kill -9` does. `start` brings it back with its data."""
        self._node.kill()

    def create_topic(self, name, partitions=1, **config):
        """Write the dots in a setting's name as underscores."""
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, self._replicas, config=config)])[name].result()
        while not self.partitions(name):
            time.sleep(0.05)

    def partitions(self, topic):
        """Empty if there is no such topic. It asks for this one alone, since a shared broker has thousands."""
        return self.admin.list_topics(topic, timeout=60).topics[topic].partitions

    def producer(self, **config):
        config = {key.replace("_", "."): value for key, value in config.items()}
        base = {"enable.idempotence": True, "allow.auto.create.topics": False, "queue.buffering.max.messages": 0}
        # A new partition can refuse the first batch and take the second, which loses the first (KAFKA-15591).
        base["max.in.flight"] = 1
        return Producer({"bootstrap.servers": self.bootstrap, "log_level": 0, **base, **config})

    def _settings(self, files, data, interface):
        clients = [name for name in _LISTENERS if name != "CONTROLLER"]
        listeners = _LISTENERS if self._first is self else clients
        return {
            "node.id": self.node_id,
            "process.roles": "broker,controller" if self._first is self else "broker",
            "log.dirs": data,
            "listeners": ",".join(f"{name}://{interface}:{self.ports[name]}" for name in listeners),
            "advertised.listeners": ",".join(f"{name}://{self.address(name)}" for name in clients),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in _LISTENERS.items()),
            "inter.broker.listener.name": "PLAIN",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self._first.address('CONTROLLER')}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": f"{files}/node.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": f"{files}/ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.plain.sasl.jaas.config": (
                f"{_SECURITY}.plain.PlainLoginModule required "
                f'user_{USER}="{PASSWORD}" user_{LIMITED_USER}="{PASSWORD}";'
            ),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": f"{_SECURITY}.scram.ScramLoginModule required;",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{_SECURITY}.scram.ScramLoginModule required;",
            # Kafka's own validator of unsigned tokens. It checks their times and scope.
            "listener.name.sasl.oauthbearer.sasl.jaas.config": (
                f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required "
                f'unsecuredLoginStringClaim_sub="{USER}" unsecuredValidatorRequiredScope="{SCOPE}";'
            ),
            # With this, a connection is closed once its token has expired.
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER}",
            "ssl.principal.mapping.rules": f"RULE:^.*$/{USER}/",
            # One node cannot replicate, and tests should not wait for what a production broker does at leisure.
            "offsets.topic.replication.factor": self._replicas,
            "offsets.topic.num.partitions": 2,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            "log.initial.task.delay.ms": 1000,
            "log.retention.ms": -1,
        }


class SharedBroker(Broker):
    """One that another process started, and will stop."""

    def __init__(self, folder, ports, authority):
        self.folder, self.ports, self.authority, self._replicas = (
            Path(folder),
            ports,
            trustme.CA.from_pem(*authority),
            1,
        )
        self.bootstrap, self.ca_file = self.address("PLAIN"), str(self.folder / "ca.pem")

    def __enter__(self):
        self.admin = _admin(self.bootstrap)
        return self

    def __exit__(self, *error):
        pass


def _admin(bootstrap):
    options = {"log_level": 0, "reconnect.backoff.max.ms": 200, "allow.auto.create.topics": False}
    return AdminClient({"bootstrap.servers": bootstrap, **options})


def unique(name):
    """For a prefix or a topic that no other test shares."""
    return f"{name}-{uuid.uuid4().hex[:8]}"


def free_ports(count):
    """Below the range from which the system gives clients theirs, so that none is taken while a broker is down."""
    ports = set()
    while len(ports) < count:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", random.SystemRandom().randrange(20_000, 32_000))) as probe,
        ):
            ports.add(probe.getsockname()[1])
    return list(ports)


def _launch_script(jars, files, data):
    java = [*JAVA, "-Xmx1g", "-cp", f"{jars}/*", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
    storage = ["kafka.tools.StorageTool", "format", "--cluster-id=c3RyZWFtLWFwcC10ZXN0cw"]
    settings = f"{files}/node.properties"
    prepare, serve = [*java, *storage, *users, f"--config={settings}"], [*java, "kafka.Kafka", settings]
    return f"test -f {shlex.quote(f'{data}/meta.properties')} || {shlex.join(prepare)} && exec {shlex.join(serve)}"


def _as_pkcs8(path):
    """Kafka reads a PEM key only in this form."""
    from cryptography.hazmat.primitives import serialization as forms

    pem = path.read_bytes()
    key = forms.load_pem_private_key(pem, None)
    key_pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    path.write_bytes(key_pem + pem[pem.index(b"-----BEGIN CERTIFICATE") :])


class _Process:
    interface = "127.0.0.1"

    def __init__(self, broker):
        self.files, self.data = broker.folder, broker.folder / "data"
        self._script = _launch_script(_jars(), self.files, self.data)
        self._log, self._process = self.files / "output.log", None

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(["sh", "-c", self._script], stdout=log, stderr=log)

    def is_running(self):
        return self._process.poll() is None

    def output(self):
        return self._log.read_text()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    remove = kill


class _Container:
    interface, files, data = "0.0.0.0", "/mnt/node", "/tmp/data"

    def __init__(self, broker):
        from testcontainers.core.container import DockerContainer

        broker.folder.chmod(0o755)
        self._container = DockerContainer(f"apache/kafka:{VERSION}")
        self._container.with_command(["sh", "-c", _launch_script("/opt/kafka/libs", self.files, self.data)])
        self._container.with_volume_mapping(str(broker.folder), self.files)
        for port in broker.ports.values():
            self._container.with_bind_ports(port, ("127.0.0.1", port))
        self._running = None

    def start(self):
        if self._running:
            self._running.start()
        else:
            self._running = self._container.start().get_wrapped_container()

    def is_running(self):
        self._running.reload()
        return self._running.status in ("created", "running")

    def output(self):
        return self._running.logs().decode()

    def kill(self):
        self._running.kill()
        self._running.wait()

    def remove(self):
        if self._running:
            self._container.stop()


@cache
def docker_runs():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def _jars():
    jars = CACHE / f"broker-{VERSION}"
    if not shutil.which("java") or not (jars.exists() or shutil.which("mvn")):
        raise NoBroker("a Kafka broker needs Docker, or else Java 17 and Maven")
    if not jars.exists():
        jars.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=jars.parent) as folder:
            Path(folder, "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>tests</groupId><artifactId>broker</artifactId>"
                "<version>0</version><dependencies><dependency><groupId>org.apache.kafka</groupId>"
                f"<artifactId>kafka_2.13</artifactId><version>{VERSION}</version></dependency><dependency>"
                "<groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>"
                "</dependency></dependencies></project>"
            )
            fetch = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            done = subprocess.run(fetch, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise NoBroker(f"Docker does not run, and Maven could not fetch Kafka: {done.stdout[-500:]}")
            if not jars.exists():
                Path(folder, "jars").rename(jars)
    return jars
