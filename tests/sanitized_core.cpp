// Feeds the C++ core from standard input, for fuzzing.py to run under ASan and UBSan.
// An input is the index of its type, its size, and its bytes. Prints how many were accepted and refused.
#include <cstdio>
#include <fstream>
#include <memory>

#include "decoder.hpp"
#include "text.hpp"

using namespace tfstats;

// The tables come as words and numbers, with a count before each collection.
struct Tables {
  std::ifstream in;

  template <class T>
  void read(T& value) { in >> value; }
  template <class... T>
  void read(std::tuple<T...>& values) { std::apply([&](auto&... value) { (read(value), ...); }, values); }
  template <class T>
  void read(std::vector<T>& values) {
    values.resize(next<size_t>());
    for (T& value : values) read(value);
  }
  template <class T>
  void read(ByName<T>& values) {
    for (size_t left = next<size_t>(); left; --left) read(values[next<std::string>()]);
  }
  template <class T>
  T next() {
    T value{};
    read(value);
    return value;
  }
};

char* tfstats::reallocate(std::any& owner, std::string_view kept, size_t size) {
  const std::shared_ptr<char[]> block(new char[size]);
  std::copy(kept.begin(), kept.end(), block.get());
  owner = block;
  return block.get();
}

// As module.cpp does.
static void drain(Decoder& decoder) {
  for (Slot& slot : decoder.slots) {
    slot.values.take(slot.table->rows);
    slot.counts.take(slot.parent->table->rows);
    slot.dictionary.clear();
  }
  for (Slot& slot : decoder.slots) slot.rows = 0;
}

int main(int, char** arguments) {
  Tables tables{std::ifstream(arguments[1])};
  const auto plans = tables.next<std::vector<Decoder::Plan>>();
  const auto grammars = tables.next<std::vector<std::tuple<TextMessages, TextEnums>>>();
  std::vector<std::unique_ptr<Decoder>> decoders;
  for (const auto& plan : plans) decoders.push_back(std::make_unique<Decoder>(plan));
  size_t accepted = 0, refused = 0;
  for (uint32_t header[2]; std::fread(header, sizeof header, 1, stdin);) {
    const auto [type, size] = header;
    const auto data = std::make_unique<Byte[]>(size);
    if (std::fread(data.get(), 1, size, stdin) != size) return 1;
    const Reader input{data.get(), data.get() + size};
    try {
      if (type < decoders.size()) {
        decoders[type]->append(input);
        if (accepted % 5 == 0) drain(*decoders[type]);
      } else {
        const auto& [messages, enums] = grammars.at(type - decoders.size());
        Transcoder::to_wire(input.rest(), messages, enums);
      }
      ++accepted;
    } catch (const Malformed& fault) {
      if (fault.at < input.at || fault.at > input.end) return 1;
      ++refused;
    } catch (const Unusual&) {
      ++refused;
    }
  }
  std::printf("%zu %zu\n", accepted, refused);
}
