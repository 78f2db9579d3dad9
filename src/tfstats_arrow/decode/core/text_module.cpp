// The Python face of the text transcoder; ../../messages/_text.pyi has the signature.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "text.hpp"

namespace nb = nanobind;
using namespace tfstats;

NB_MODULE(_text, module) {
  module.def("to_wire", [](std::string_view text, const TextMessages& messages, const TextEnums& enums) -> nb::object {
    std::string wire;
    try {
      nb::gil_scoped_release unlocked;
      wire = Transcoder::to_wire(text, messages, enums);
    } catch (const Unusual&) {
      return nb::none();
    }
    return nb::bytes(wire.data(), wire.size());
  });
}
