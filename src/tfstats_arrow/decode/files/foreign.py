"""Says what a file is when tfstats cannot read it: another tool's file, or binary data that was saved as text."""

import codecs
import re
from typing import NamedTuple

from tfstats_arrow.decode.files import tfrecord
from tfstats_arrow.decode.text import as_text

DEBUGGER_NAME = r"^tfdbg_events\."
DEBUGGER_START = rb".{12,64}debug\.Event:"  # only the file of metadata has this
SAVED_AS_TEXT = "binary data that was saved as text; write it with 'wb', and copy it as binary"

_CONTROL = re.compile(r"[\0\x01\x08\x10\x12\x18\x1a]")  # in every binary format here, and in no text
_BARE_NEWLINE = re.compile(rb"\n(?<!\r\n)")
_PRINTED_BYTES = re.compile(r"\s*b['\"](\\[nxt]|.\\)", re.DOTALL)
_MIN_OCCURRENCES = 3  # fewer can be chance
_VARINT = rb"[\x80-\xff]*[\x00-\x7f]"
_TFPROF_START = rb"\x0a%b\x08%b\x12%b\x0a" % (_VARINT, _VARINT, _VARINT)


class _Signature(NamedTuple):
    """A kind of file that is known by its first bytes, or else by its name."""

    what: str
    start: bytes | None = None
    name: str | None = None

    def fits(self, head: memoryview, name: str) -> bool:
        has_start = self.start and re.match(self.start, head, re.DOTALL)
        return bool(has_start or (self.name and re.search(self.name, name)))


_OUR_TIMELINE = _Signature("a Chrome trace that `tfstats timeline` wrote", rb'\s*\{.{0,200}"tfstats timeline"')
_DEBUGGER = _Signature(
    "from TensorFlow's debugger (tf.debugging.experimental.enable_dump_debug_info); open it with TensorBoard",
    DEBUGGER_START,
    DEBUGGER_NAME,
)
# The first signature that fits describes the file.
_MODELS_AND_TRACES = (
    _DEBUGGER,
    _Signature("a tfprof profile; read the RunMetadata it was made from", _TFPROF_START),
    _Signature("a PyTorch checkpoint, which is never opened", rb"PK\x03\x04.{26}[^\0]{0,255}/data\.pkl", r"\.pth?$"),
    _Signature("an HDF5 file without Keras weights", rb"\x89HDF\r\n\x1a\n"),
    _Signature(
        "a Chrome trace that neither TensorFlow nor JAX wrote, such as PyTorch's; open it with Perfetto",
        rb'\s*[{\[].*"(traceEvents|ph|deviceProperties)"\s*:',
    ),
)
_OTHERS = (
    _Signature(
        "StableHLO, which tfstats does not read; use lowered.compile().as_text(), or dump with --xla_dump_to",
        rb"(#loc[^\n]*\n)*module @|ML\xefR",
        r"\.mlir$",
    ),
    _Signature("a Python pickle, which is never opened; save message.SerializeToString() instead", rb"\x80[\x02-\x05]"),
    _Signature("an archive; unpack it first", rb"PK\x03\x04|.{257}ustar|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd"),
    # These two are read, but not in this form.
    _Signature("a checkpoint; `summary` and `tensors` read it, unless it is gzipped", rb"\0\0%b[\x08\x0a]" % _VARINT),
    _Signature("a Parquet file; name the folder that `tfstats export` wrote", rb"PAR1"),
)
_BY_NAME_ALONE = _Signature(
    "named like a model or a profile, but of no kind that tfstats reads",
    name=r"\.(keras|h5|cpb|tflite|onnx|gguf|msgpack)$|model.*\.(zip|tar|tar\.gz|tgz)$"
    r"|\.(xplane\.riegeli|pftrace|perfetto-trace|nsys-rep|ncu-rep|nvvp|nvprof)$",
)


def describe(head: memoryview, name: str = "") -> str:
    """Return the message for a file that cannot be read, given its first bytes and its name."""
    if what := recognise(head, name):
        return f"the file is {what}"
    form = "binary data"
    if is_text(head):
        form = "JSON" if as_text(head[:1024], "replace").lstrip().startswith(("{", "[")) else "text"
    return f"the file is {form} of no kind that tfstats reads; if you know its kind, give it with --kind"


def recognise(head: memoryview, name: str = "") -> str | None:
    """Return words that complete "the file is", or None if nothing is known about the file."""
    if not head:
        return "empty"
    if pointer := lfs_pointer(head):
        return pointer
    if line_ends_changed(head) or _PRINTED_BYTES.match(as_text(head[:64], "replace")):
        return SAVED_AS_TEXT
    if tfrecord.payload_length(head) is not None and not _DEBUGGER.fits(head, name):
        return "a TFRecord file of something other than events"
    for signature in (_OUR_TIMELINE, *_MODELS_AND_TRACES, *_OTHERS, _BY_NAME_ALONE):
        if signature.fits(head, name):
            return signature.what
    return SAVED_AS_TEXT if is_recoded(head) else None


def is_model_or_trace(head: memoryview, name: str) -> bool:
    """Return True if the file looks like a model or a trace, which a user may expect to find in the tables."""
    fits = any(signature.fits(head, name) for signature in (*_MODELS_AND_TRACES, _BY_NAME_ALONE))
    return fits and not _OUR_TIMELINE.fits(head, name)


def lfs_pointer(head: bytes | memoryview) -> str | None:
    """Return words that complete "the file is" if it is a Git LFS pointer, and otherwise None."""
    found = re.match(rb"version https://git-lfs", head)
    return "a Git LFS pointer, not the file itself; run `git lfs pull`" if found else None


def line_ends_changed(head: bytes | memoryview) -> bool:
    """Return True if the data is binary and has a \\r before every \\n. Sound protobuf has many a bare \\n."""
    if _BARE_NEWLINE.search(head):
        return False
    return bytes(head).count(b"\n") >= _MIN_OCCURRENCES and _is_binary(str(head, "latin-1"))


def is_recoded(head: bytes | memoryview) -> bool:
    """Return True if the data is binary and yet valid Unicode, as after `decode()` or a PowerShell redirect.

    A sound message can be valid Unicode by chance, so ask this only about a file that is known to be damaged.
    """
    is_utf16 = bytes(head[:2]) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        text = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return _is_binary(text) and sum(not char.isascii() for char in text) >= _MIN_OCCURRENCES


def is_text(head: memoryview) -> bool:
    """Return True if the data begins with printable text."""
    text = as_text(head[:1024], "replace")[:-1]  # the last character may be cut in two
    return "".join(text.split()).isprintable() and "\ufffd" not in text


def _is_binary(text: str) -> bool:
    return len(_CONTROL.findall(text)) >= _MIN_OCCURRENCES
