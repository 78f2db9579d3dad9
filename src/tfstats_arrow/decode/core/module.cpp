// The Python face of the decoder; ../_core.pyi has the signatures.
#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "decoder.hpp"

namespace nb = nanobind;
using namespace tfstats;

namespace {

// Borrows an object's memory for as long as it lives.
struct Borrowed : Py_buffer {
  Borrowed(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), this, flags)) throw nb::python_error();
  }
  Borrowed(const Borrowed&) = delete;
  ~Borrowed() { PyBuffer_Release(this); }
};

bool append(Decoder& decoder, nb::handle data) {
  const Borrowed message(data, PyBUF_SIMPLE);
  const auto* start = static_cast<const Byte*>(message.buf);
  try {
    nb::gil_scoped_release unlocked;
    return decoder.append({start, start + message.len});
  } catch (const Malformed& fault) {
    PyErr_SetObject(PyExc_ValueError, nb::make_tuple(fault.cause, fault.at - start).ptr());
    throw nb::python_error();
  }
}

// Python owns every buffer that leaves here: `allocate(size)` makes them.
nb::list drain(Decoder& decoder, nb::callable allocate) {
  const auto filled = [&](size_t size, auto fill) {
    nb::object buffer = allocate(size);
    const Borrowed out(buffer, PyBUF_WRITABLE);
    if (size_t(out.len) != size) throw nb::value_error("allocate() gave another size");
    nb::gil_scoped_release unlocked;
    if (size) fill(static_cast<char*>(out.buf));
    return buffer;
  };
  const auto column = [&](Column& source, size_t rows) {
    if (!source.touched()) return nb::object(nb::none());
    return filled(rows * source.width(), [&](char* out) { source.drain(out, rows); });
  };
  const auto copy = [&](const auto& source) {
    const size_t size = source.size() * sizeof source[0];
    return filled(size, [&](char* out) { std::memcpy(out, source.data(), size); });
  };

  nb::list drained;
  for (Slot& slot : decoder.slots) {
    const bool coded = slot.type >= Type::String && slot.type <= Type::Opaque;
    drained.append(nb::make_tuple(
        slot.table->rows, column(slot.values, slot.table->rows), column(slot.counts, slot.parent->table->rows),
        coded ? copy(slot.dictionary.offsets) : nb::none(), coded ? copy(slot.dictionary.bytes) : nb::none()));
    slot.dictionary.clear();
  }
  for (Slot& slot : decoder.slots) slot.rows = 0;
  return drained;
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // a traceback that is alive at exit may still hold a decoder
  nb::class_<Decoder>(module, "Decoder")
      .def(nb::init<const Decoder::Plan&>())
      .def("append", append)
      .def("drain", drain);
}
