// Point-cloud geometry, free of TensorFlow. Every function works on one cloud, and trusts its caller's checks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

namespace tf_ops {

// Squared distances between coordinates below this size cannot overflow a float.
constexpr float kMaxCoordinate = 1e18f;
// Three axes of this many cells fit in a 63-bit key.
constexpr int64_t kMaxCellsPerAxis = int64_t{1} << 21;

// `size` rows of x, y, z.
struct Cloud {
  const float* xyz;
  int64_t size;
};

// Runs task(0) ... task(count - 1), on any threads, and returns when all are done. Calls may nest.
using Parallel = std::function<void(int64_t count, const std::function<void(int64_t)>& task)>;

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Runs body(begin, end) over [0, size) in pieces of `chunk`.
template <class Body>
void ForChunks(const Parallel& parallel, int64_t size, int64_t chunk, const Body& body) {
  parallel(CeilDiv(size, chunk), [&](int64_t i) { body(i * chunk, std::min(size, (i + 1) * chunk)); });
}

// Whether every value is smaller in size than kMaxCoordinate. NaN is not.
bool InRange(const float* values, int64_t count);

// The searches write k indices for each query, and need at least one point.
void Knn(Cloud points, Cloud queries, int k, int32_t* neighbors, const Parallel& parallel);
void KnnLevel(Cloud points, int k, int32_t coarse, int32_t* neighbors, int32_t* parents, const Parallel& parallel);
void BallQuery(Cloud points, Cloud centers, float radius, int k, int32_t* members, const Parallel& parallel);
void FarthestPointSample(Cloud points, int32_t count, int32_t* chosen, const Parallel& parallel);

// A cloud's points, grouped by grid cell. Cells ascend by key, and keep their points in input order.
struct Cells {
  std::vector<int32_t> members;
  std::vector<int32_t> starts = {0};  // Cell c holds members[starts[c]] to members[starts[c + 1] - 1].

  int64_t size() const { return starts.size() - 1; }
};

// The columns that grid subsampling reads or writes. `labels` may be null.
template <class Float, class Int>
struct Columns {
  Float* xyz;
  Float* features;
  Int* labels;
};

// Returns false if the cloud spans more than kMaxCellsPerAxis cells.
bool GroupByCell(Cloud points, float grid_size, Cells* cells, const Parallel& parallel);
// Writes each cell's means and majority label, and each point's cell.
void SummarizeCells(const Cells& cells, Columns<const float, const int32_t> input, int64_t num_features,
                    Columns<float, int32_t> output, int32_t* cell_of_point, const Parallel& parallel);

}  // namespace tf_ops
