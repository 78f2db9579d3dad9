"""Says what a file is when it is none of ours."""

import codecs
import re
from typing import NamedTuple

from tfstats_arrow.decode.files import tfrecord
from tfstats_arrow.decode.text import as_text

_CONTROL = re.compile(r"[\0\x01\x08\x10\x12\x18\x1a]")  # in every binary format here, and in no text
_BARE_NEWLINE = re.compile(rb"\n(?<!\r\n)")
_ENOUGH = 3
_ADVICE = "write it with 'wb', and copy it as binary"


def line_ends_changed(head: bytes | memoryview) -> str | None:
    """What the file is, if it is binary and has a \\r before every \\n. Sound protobuf has many a bare \\n."""
    if not _BARE_NEWLINE.search(head) and bytes(head).count(b"\n") >= _ENOUGH and _is_binary(str(head, "latin-1")):
        return f"binary data that was written in text mode, which put \\r before each \\n; {_ADVICE}"
    return None


def recoded(head: bytes | memoryview) -> str | None:
    """What the file is, if it is binary and yet valid Unicode.

    A sound message can be that by chance, so ask this only of a file that is known to be damaged.
    """
    wide = bytes(head[:2]) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        text = codecs.getincrementaldecoder("utf-16" if wide else "utf-8")().decode(head)
    except UnicodeDecodeError:
        return None
    if not _is_binary(text) or sum(not char.isascii() for char in text) < _ENOUGH:
        return None
    return f"binary data that was saved as text, by {'a PowerShell redirect' if wide else 'decoding it'}; {_ADVICE}"


def _is_binary(text: str) -> bool:
    return len(_CONTROL.findall(text)) >= _ENOUGH


class Signature(NamedTuple):
    """A file has it if both patterns match."""

    what: str
    start: bytes = b""
    name: str = ""

    def fits(self, head: memoryview, name: str) -> bool:
        return bool(re.search(self.name, name) and re.match(self.start, head, re.DOTALL))


DEBUGGER_NAME = r"^tfdbg_events\."
DEBUGGER_START = rb".{12,64}debug\.Event:"  # only the file of metadata has this
ORBAX_MARKER = "_CHECKPOINT_METADATA"
_VARINT = rb"[\x80-\xff]*[\x00-\x7f]"
_RIEGELI = rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
_CHROME_TRACE = rb'\s*[{\[](?=.*"(traceEvents|ph)"\s*:)'
_DEBUGGER = "from TensorFlow's debugger (tf.debugging.experimental.enable_dump_debug_info); open it with TensorBoard"
_ORBAX = "part of an Orbax checkpoint; restore it with orbax.checkpoint"
_PRINTED_BYTES = re.compile(r"\s*b['\"](\\[nxt]|.\\)", re.DOTALL)

_OUR_TIMELINE = Signature("a Chrome trace that `tfstats timeline` wrote", rb'\s*\{.{0,200}"tfstats timeline"')
# The first that fits counts, so those that go by the name alone come last.
_MODELS_AND_TRACES = (
    Signature("a profile in Riegeli's format, from continuous profiling; open it with XProf", _RIEGELI, "xplane"),
    Signature("a SavedModel of over 2 GB, in chunks; load it with tf.saved_model.load", _RIEGELI, r"\.cpb$"),
    Signature(_DEBUGGER, DEBUGGER_START),
    Signature("a tfprof profile; read the RunMetadata it was made from", rb"\x0a%b\x08%b\x12%b\x0a" % ((_VARINT,) * 3)),
    Signature("a PyTorch checkpoint, which is never opened", rb"PK\x03\x04.{26}[^\0]{0,255}/data\.pkl"),
    Signature("an HDF5 file without Keras weights", rb"\x89HDF\r\n\x1a\n"),
    Signature("a TensorFlow Lite model; read the SavedModel that it was converted from", rb".{4}TFL3"),
    Signature("a safetensors file of weights", rb'.{4}\0{4}\{\s*".*"data_offsets"'),
    Signature("a GGUF model", rb"GGUF"),
    Signature("an Nsight Systems report; open it with nsys", rb"NVIDIA Tegra Profiler Report"),
    Signature("an Nsight Compute report; open it with ncu", rb"NVR\0"),
    Signature(
        "a PyTorch profiler trace; open it with Perfetto or Holistic Trace Analysis",
        rb'\s*[{\[](?=.*"(traceEvents|ph|deviceProperties)").*"(deviceProperties"|cpu_op"|aten::|PyTorch Profiler)',
    ),
    Signature("a Horovod timeline; open it with Perfetto", _CHROME_TRACE + rb'.*("NEGOTIATE_[A-Z]+"|Horovod[A-Z])'),
    Signature("a Chrome trace that neither TensorFlow nor JAX wrote; open it with Perfetto", _CHROME_TRACE),
    Signature(_ORBAX, rb'\s*\{\s*"tree_metadata"'),
    Signature(_ORBAX, name=rf"^({ORBAX_MARKER}|manifest\.ocdbt)$"),
    Signature(_DEBUGGER, name=DEBUGGER_NAME),
    Signature("an ONNX model", name=r"\.onnx$"),
    Signature("a PyTorch checkpoint, which is never opened", name=r"\.pth?$"),
    Signature("a Flax checkpoint", name=r"\.msgpack$"),
    Signature("a Perfetto trace", name=r"\.(pftrace|perfetto-trace)$"),
    Signature("an nvprof profile; open it with NVIDIA's Visual Profiler", name=r"\.(nvvp|nvprof)$"),
    Signature("a model in an archive; unpack it first", name=r"model.*\.(zip|tar|tar\.gz|tgz)$"),
    Signature("named like a model, but of no kind that tfstats reads", name=r"\.(keras|h5|tflite|safetensors|cpb)$"),
)
_OTHERS = (
    Signature("a Python pickle, which is never opened; save message.SerializeToString() instead", rb"\x80[\x02-\x05]"),
    Signature("a checkpoint; `summary` and `tensors` read it, unless it is gzipped", rb"\0\0%b[\x08\x0a]" % _VARINT),
    Signature("a Parquet file; name the folder that `tfstats export` wrote", rb"PAR1"),
    Signature("a Riegeli file of records", _RIEGELI),
    Signature("an SQLite database, such as nvprof and `nsys export` write", rb"SQLite format 3\0"),
    Signature("a zip archive; unpack it first", rb"PK\x03\x04"),
    Signature("a tar archive; unpack it first", rb".{257}ustar"),
    Signature("compressed with something other than gzip; unpack it first", rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd"),
    Signature("a web page; a download may have gone wrong", rb"\s*<(!DOCTYPE|!doctype|html)"),
)


def lfs_pointer(head: bytes | memoryview) -> str | None:
    found = re.match(rb"version https://git-lfs", head)
    return "a Git LFS pointer, not the file itself; run `git lfs pull`" if found else None


def is_model_or_trace(head: memoryview, name: str) -> bool:
    """Whether someone who reads its folder may expect to find it in the tables."""
    return any(each.fits(head, name) for each in _MODELS_AND_TRACES) and not _OUR_TIMELINE.fits(head, name)


def recognise(head: memoryview, name: str = "") -> str | None:
    """What the file is, if it has a signature."""
    if not head:
        return "empty"
    if _PRINTED_BYTES.match(as_text(head[:64], "replace")):
        return "a printed Python bytes value (b'...'); write the bytes to a file opened with 'wb'"
    if what := lfs_pointer(head) or line_ends_changed(head):
        return what
    known = next((each.what for each in (_OUR_TIMELINE, *_MODELS_AND_TRACES, *_OTHERS) if each.fits(head, name)), None)
    if known != _DEBUGGER and tfrecord.payload_length(head) is not None:
        return "a TFRecord file of something other than events"
    return known or recoded(head)


def is_text(head: memoryview) -> bool:
    text = as_text(head[:1024], "replace")[:-1]  # the last character may be cut in two
    return "".join(text.split()).isprintable() and "\ufffd" not in text


def describe(head: memoryview, name: str = "") -> str:
    if what := recognise(head, name):
        return f"the file is {what}"
    form = "binary data"
    if is_text(head):
        form = "JSON" if as_text(head[:1024], "replace").lstrip().startswith(("{", "[")) else "text"
    return f"the file is {form} of no kind that tfstats reads; if you know its kind, give it with --kind"
