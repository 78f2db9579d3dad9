"""Compile protos/tfstats/*.proto into the descriptor set that the package ships."""

import tempfile
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

HERE = Path(__file__).resolve().parent
SHIPPED = HERE.parent / "src/tfstats_arrow/decode/descriptors.binpb"


def compile_descriptors() -> bytes:
    sources = sorted(path.relative_to(HERE).as_posix() for path in HERE.glob("tfstats/*.proto"))
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        includes = [f"-I{HERE}", f"-I{files('grpc_tools') / '_proto'}"]
        if protoc.main(["protoc", *includes, "--include_imports", f"-o{output}", *sources]):
            raise SystemExit("protoc failed")
        return output.read_bytes()


if __name__ == "__main__":
    SHIPPED.write_bytes(compile_descriptors())
