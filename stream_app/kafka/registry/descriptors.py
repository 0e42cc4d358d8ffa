"""Makes what a registry holds of a Protobuf schema, source text or a descriptor in base64, into descriptors."""

import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from importlib import import_module
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]*")
_IMPORT = re.compile(r"""\bimport\s*(?:public|weak)?\s*["']([^"']+)["']""")
_GOOGLES = re.compile(r"(google/(?:protobuf|type|api|rpc)/\w+)\.proto")
_OPTIONS = {"File": "file", "Message": "message", "Field": "field", "Enum": "enum", "EnumValue": "enum_value"}
# Like Google's, these are built into a registry, so no schema lists them among its references.
_CONFLUENTS = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }"""
    + "".join(f"extend google.protobuf.{of}Options {{ Meta {name}_meta = 1088; }}" for of, name in _OPTIONS.items()),
}
_OWN_NAME = "schema of the record.proto"


def file_descriptors(text: str, imports: dict[str, str]) -> list[FileDescriptorProto]:
    """Each after those that it imports, and so the schema's own last."""
    texts = _CONFLUENTS | imports | {_OWN_NAME: text}
    files: dict[str, FileDescriptorProto] = {}

    def add(name: str) -> None:
        if name in files:
            return
        file = None
        if name not in texts:
            if not (module := _GOOGLES.fullmatch(name)):
                return  # It may stand in a comment. If it is needed, its lack is reported later.
            file = FileDescriptorProto.FromString(
                import_module(f"{module[1].replace('/', '.')}_pb2").DESCRIPTOR.serialized_pb
            )
        elif _BASE64.fullmatch(texts[name]):
            file = FileDescriptorProto.FromString(b64decode(texts[name]))
        for needed in file.dependency if file else _IMPORT.findall(texts[name]):
            add(needed)
        files[name] = file or _compiled(texts[name], list(files.values()))
        files[name].name = name

    add(_OWN_NAME)
    return list(files.values())


def _compiled(text: str, imports: list[FileDescriptorProto]) -> FileDescriptorProto:
    """In a process of its own, since protoc writes its errors to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "source").mkdir()
        Path(folder, "source", "compiled.proto").write_text(text, encoding="utf-8")
        Path(folder, "in").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
        protoc = "import sys, grpc_tools.protoc as protoc; sys.exit(protoc.main(sys.argv))"
        arguments = ["--proto_path=source", "--descriptor_set_in=in", "--descriptor_set_out=out", "compiled.proto"]
        done = subprocess.run([sys.executable, "-c", protoc, *arguments], cwd=folder, capture_output=True, text=True)
        if done.returncode < 0:
            raise OSError(f"protoc was ended by signal {-done.returncode}")
        if done.returncode:
            raise ValueError(done.stderr.strip().replace("compiled.proto:", "line "))
        file: FileDescriptorProto = FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
        return file
