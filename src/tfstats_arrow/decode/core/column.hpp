// Fixed-width values by row, written straight into the memory that leaves the decoder.
#pragma once

#include <algorithm>
#include <any>
#include <utility>

#include "wire.hpp"

namespace tfstats {

// Defined by the program around the decoder. Gives `size` bytes that begin with `kept`, and has `owner` hold them.
char* reallocate(std::any& owner, std::string_view kept, size_t size);

// Rows never written read as zero.
class Column {
 public:
  explicit Column(size_t width) : width_(width) {}

  template <class T>
  T& at(size_t row) {
    if (row >= rows_) extend(row + kZeroedAhead / sizeof(T));
    return reinterpret_cast<T*>(data_)[row];
  }

  bool has(size_t row) { return row < rows_ && at<int32_t>(row); }  // for a column of counts

  void zero(size_t from, size_t to = SIZE_MAX) {
    if (from < rows_) std::memset(data_ + from * width_, 0, (std::min(to, rows_) - from) * width_);
  }

  // Gives up the owner of at least `rows` rows, or nothing if none was written, and starts anew.
  std::any take(size_t rows) {
    if (rows_ && rows_ < rows) extend(rows);
    expected_ = rows + rows / 16 + kZeroedAhead;
    rows_ = capacity_ = 0;
    return std::exchange(owner_, {});
  }

  size_t width() const { return width_; }

 private:
  // Zeroing a little at a time brings the rows into the cache just before they are written.
  static constexpr size_t kZeroedAhead = 4096;

  [[gnu::cold, gnu::noinline]] void extend(size_t rows) {
    if (rows > capacity_) {
      const size_t capacity = std::max({rows, 4 * capacity_, expected_});
      data_ = reallocate(owner_, {data_, rows_ * width_}, capacity * width_);
      capacity_ = capacity;
    }
    zero(std::exchange(rows_, rows));
  }

  char* data_ = nullptr;
  size_t rows_ = 0, width_, capacity_ = 0, expected_ = 2 * kZeroedAhead;
  std::any owner_;
};

}  // namespace tfstats
