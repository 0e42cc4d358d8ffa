"""The race's backlog as JSON, Avro and Protobuf, through one worker and a real registry. Start-up is left out."""

import argparse
import io
from statistics import median

import fastavro
import orjson

from tests.benchmarks.kafka import Bench
from tests.benchmarks.load import Load
from tests.kafka.broker import Broker, unique
from tests.registry.producers import AVRO, PROTOBUF, Producers, message_type
from tests.registry.servers import running_registry


def writers(registry):
    """The bytes of Confluent's serializers, which would take minutes to write them."""
    producers, parsed, message = (
        Producers(registry, ""),
        fastavro.parse_schema(AVRO),
        message_type(PROTOBUF, "shop.Event"),
    )
    avro_id, protobuf_id = producers.register("a", AVRO, "AVRO"), producers.register("p", PROTOBUF, "PROTOBUF")

    def avro(ms, event):
        fastavro.schemaless_writer(
            stream := io.BytesIO(), parsed, event | {"type": event["type"].upper(), "time": ms * 1000}
        )
        return avro_id + stream.getvalue()

    def protobuf(ms, event):
        fields = event | {"type": event["type"].upper(), "time": {"seconds": ms // 1000, "nanos": ms % 1000 * 10**6}}
        return protobuf_id + b"\x02\x02" + message(**fields).SerializeToString()

    return {"json": lambda _, event: orjson.dumps(event), "avro": avro, "protobuf": protobuf}


def drain(bench, topic, visitors):
    """CPU seconds, peak MiB, and each line's weight."""
    bench.kafka["prefix"] = bench.prefix = unique("drain")
    bench.sources, bench.peak_mib = [{"topic": topic}], 0
    worker = bench.start()
    worker.logs("Reading")
    (starting,) = bench.cpu()
    bench.wait(lambda: sum(bench.observations().values()) == visitors)
    (seconds,) = bench.cpu()
    records = [each for each in bench.latest("snapshots").values() if each["kind"] == "weights"]
    bench.retire()
    weights = {(each["pool"], line["id"]): round(line["weight"], 6) for each in records for line in each["lines"]}
    return seconds - starting, bench.peak_mib, weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with Broker() as broker, running_registry() as registry, Bench(broker, grace="0s", publish_every="1s") as bench:
        forms, count = writers(registry), 0
        for name in forms:
            broker.create_topic(name, 4)
        for count, (ms, event) in enumerate(Load(options.visitors).events(), 1):
            for name, write in forms.items():
                bench.producer.produce(name, write(ms, event))
            if count % 10_000 == 0:
                bench.producer.flush()
        bench.producer.flush()
        runs = {name: [] for name in forms}
        for _ in range(options.rounds):
            for name in forms:
                bench.kafka.pop("schema_registry", None)
                bench.kafka |= {} if name == "json" else {"schema_registry": registry}
                runs[name].append(drain(bench, name, options.visitors))
    for name, rounds in runs.items():
        shares = [plain[0] / each[0] for plain, each in zip(runs["json"], rounds, strict=True)]
        print(
            f"{name:9}{count / median(each[0] for each in rounds):9,.0f} events a CPU second, {median(shares):.2f} of "
            f"JSON's rate ({min(shares):.2f} to {max(shares):.2f}), {max(each[1] for each in rounds)} MiB"
        )
    assert all(each[2] == runs["json"][0][2] for rounds in runs.values() for each in rounds), "the weights differ"


if __name__ == "__main__":
    main()
