// Grid subsampling, with RandLA-Net's float32 arithmetic. Cells are found by a radix sort, so no grid is ever stored.
#include <array>
#include <cmath>
#include <memory>

#include "geometry.h"

namespace tf_ops {
namespace {

constexpr int64_t kPointsPerTask = 1 << 16;
constexpr int64_t kCellsPerTask = 1 << 13;
constexpr int kMaxDigitBits = 11;
constexpr int kPrefetchDistance = 24;

struct __attribute__((packed, aligned(4))) Entry {
  uint64_t key;
  int32_t index;
};
using Entries = std::unique_ptr<Entry[]>;

struct Axis {
  float origin, grid_size;
  float first;  // The lowest cell: 0, unless rounding has moved the origin past a face.
  float cells;

  Axis() = default;
  Axis(float low, float high, float grid_size)
      : origin(std::floor(low * (1 / grid_size)) * grid_size), grid_size(grid_size), first(0) {
    first = Cell(low);
    cells = Cell(high) + 1;
  }
  float Cell(float coordinate) const { return std::floor((coordinate - origin) / grid_size) - first; }
};

std::array<Axis, 3> FitGrid(Cloud points, float grid_size) {
  // Eight points at a time are 24 independent minima, which the compiler turns into vectors.
  constexpr int kWidth = 24;
  float low[kWidth], high[kWidth];
  for (int i = 0; i < kWidth; ++i) low[i] = high[i] = points.xyz[i % 3];
  for (int64_t start = 0; start < 3 * points.size; start += kWidth) {
    const int width = std::min<int64_t>(kWidth, 3 * points.size - start);
    for (int i = 0; i < width; ++i) {
      low[i] = std::min(low[i], points.xyz[start + i]);
      high[i] = std::max(high[i], points.xyz[start + i]);
    }
  }
  for (int i = 3; i < kWidth; ++i) {
    low[i % 3] = std::min(low[i % 3], low[i]);
    high[i % 3] = std::max(high[i % 3], high[i]);
  }
  return {Axis(low[0], high[0], grid_size), Axis(low[1], high[1], grid_size), Axis(low[2], high[2], grid_size)};
}

// One stable pass of the radix sort, on `bits` bits of the key from `shift` up.
void SortByDigit(const Entry* from, Entry* to, int64_t size, int shift, int bits, const Parallel& parallel) {
  const int digits = 1 << bits;
  const auto digit_of = [=](const Entry& entry) { return (entry.key >> shift) & (digits - 1); };
  std::vector<int32_t> places(CeilDiv(size, kPointsPerTask) * digits);
  ForChunks(parallel, size, kPointsPerTask, [&](int64_t begin, int64_t end) {
    int32_t* counts = &places[begin / kPointsPerTask * digits];
    for (int64_t i = begin; i < end; ++i) ++counts[digit_of(from[i])];
  });
  int32_t total = 0;
  for (int digit = 0; digit < digits; ++digit) {
    for (size_t i = digit; i < places.size(); i += digits) {
      total += places[i];
      places[i] = total - places[i];
    }
  }
  ForChunks(parallel, size, kPointsPerTask, [&](int64_t begin, int64_t end) {
    int32_t* next = &places[begin / kPointsPerTask * digits];
    for (int64_t i = begin; i < end; ++i) to[next[digit_of(from[i])]++] = from[i];
  });
}

Entries SortByKey(Entries entries, int64_t size, uint64_t num_keys, const Parallel& parallel) {
  const int key_bits = 64 - __builtin_clzll(num_keys);
  const int bits = CeilDiv(key_bits, CeilDiv(key_bits, kMaxDigitBits));
  Entries spare(new Entry[size]);
  for (int shift = 0; shift < key_bits; shift += bits) {
    SortByDigit(entries.get(), spare.get(), size, shift, bits, parallel);
    entries.swap(spare);
  }
  return entries;
}

// The most frequent label. Of tied labels, the one that first appears latest wins, as in the original.
int32_t Majority(const int32_t* labels, const int32_t* begin, const int32_t* end,
                 std::vector<std::pair<int32_t, int32_t>>& votes) {
  const int32_t first = labels[*begin];
  if (2 * std::count_if(begin, end, [&](int32_t i) { return labels[i] == first; }) > end - begin) return first;
  votes.clear();
  for (const int32_t* i = begin; i < end; ++i) votes.emplace_back(labels[*i], *i);
  std::sort(votes.begin(), votes.end());
  std::pair<size_t, int32_t> best = {0, 0};  // A label's count, and its first point.
  for (size_t start = 0, stop = 0; start < votes.size(); start = stop) {
    while (stop < votes.size() && votes[stop].first == votes[start].first) ++stop;
    best = std::max(best, {stop - start, votes[start].second});
  }
  return labels[best.second];
}

float Sum(const float* column, int64_t stride, const int32_t* begin, const int32_t* end) {
  float sum = 0;
  for (const int32_t* i = begin; i < end; ++i) sum += column[*i * stride];
  return sum;
}

}  // namespace

bool InRange(const float* values, int64_t count) {
  int outside = 0;
  for (int64_t i = 0; i < count; ++i) outside |= !(std::fabs(values[i]) < kMaxCoordinate);
  return !outside;
}

bool GroupByCell(Cloud points, float grid_size, Cells* cells, const Parallel& parallel) {
  if (points.size == 0) return true;
  const std::array<Axis, 3> axes = FitGrid(points, grid_size);
  for (const Axis& axis : axes) {
    if (!(axis.cells <= kMaxCellsPerAxis)) return false;
  }
  const uint64_t nx = axes[0].cells, ny = axes[1].cells, nz = axes[2].cells;
  Entries entries(new Entry[points.size]);
  ForChunks(parallel, points.size, kPointsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto cell = [&](int axis) { return static_cast<int32_t>(axes[axis].Cell(points.xyz[3 * i + axis])); };
      entries[i] = {cell(0) + nx * (cell(1) + ny * cell(2)), static_cast<int32_t>(i)};
    }
  });
  entries = SortByKey(std::move(entries), points.size, nx * ny * nz, parallel);

  cells->members.resize(points.size);
  cells->starts.resize(points.size + 1);
  int64_t count = 0;
  for (int32_t i = 0; i < points.size; ++i) {
    cells->members[i] = entries[i].index;
    cells->starts[count] = i;
    count += i == 0 || entries[i].key != entries[i - 1].key;
  }
  cells->starts[count] = points.size;
  cells->starts.resize(count + 1);
  return true;
}

void SummarizeCells(const Cells& cells, Columns<const float, const int32_t> input, int64_t num_features,
                    Columns<float, int32_t> output, int32_t* cell_of_point, const Parallel& parallel) {
  const int32_t* members = cells.members.data();
  const int32_t* members_end = members + cells.members.size();
  ForChunks(parallel, cells.size(), kCellsPerTask, [&](int64_t first_cell, int64_t end_cell) {
    std::vector<std::pair<int32_t, int32_t>> votes;
    for (int64_t cell = first_cell; cell < end_cell; ++cell) {
      const int32_t *begin = members + cells.starts[cell], *end = members + cells.starts[cell + 1];
      for (const int32_t* i = begin; i < end; ++i) {
        cell_of_point[*i] = cell;
        const int64_t ahead = members_end - i > kPrefetchDistance ? i[kPrefetchDistance] : *i;
        __builtin_prefetch(input.xyz + 3 * ahead);
        __builtin_prefetch(input.features + num_features * ahead);
        if (input.labels) __builtin_prefetch(input.labels + ahead);
      }
      const float count = end - begin;
      for (int i = 0; i < 3; ++i) output.xyz[3 * cell + i] = Sum(input.xyz + i, 3, begin, end) * (1 / count);
      for (int64_t i = 0; i < num_features; ++i) {
        output.features[num_features * cell + i] = Sum(input.features + i, num_features, begin, end) / count;
      }
      if (input.labels) output.labels[cell] = Majority(input.labels, begin, end, votes);
    }
  });
}

}  // namespace tf_ops
