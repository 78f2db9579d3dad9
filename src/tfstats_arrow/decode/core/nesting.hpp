// Which interval lies in which. ../../formats/xspace/nesting.py has the same in Python, and says what the arguments are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tfstats {

class Nesting {
 public:
  void add(int64_t row, int64_t start, int64_t end, int32_t* parent, int64_t* covered) {
    while (!under_way_.empty() && under_way_.back().end < end) under_way_.pop_back();
    if (!under_way_.empty()) {
      Holder& holder = under_way_.back();
      parent[row] = int32_t(holder.row);
      if (end > start) {
        covered[holder.row] += (end - std::max(start, holder.covered_until)) / 1000;
        holder.covered_until = end;
      }
    }
    if (end > start) under_way_.push_back({row, end, start});
  }

 private:
  struct Holder {
    int64_t row, end, covered_until;
  };
  std::vector<Holder> under_way_;
};

}  // namespace tfstats
