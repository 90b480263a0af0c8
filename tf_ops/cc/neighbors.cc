// Nearest neighbours and ball query.
#include "geometry.h"
#include "packet_search.h"

namespace tf_ops {
namespace {

constexpr int64_t kQueriesPerTask = 512;

void FindNearest(const KdTree& tree, const Point* queries, int64_t count, int k, int32_t* neighbors) {
  const int found = std::min<int64_t>(k, tree.points.size());
  PacketSearch(tree, Nearest(), found).Run(queries, count, neighbors, k);
  for (int64_t i = 0; i < count; ++i) {
    int32_t* row = neighbors + int64_t{k} * queries[i].index;
    for (int slot = found; slot < k; ++slot) row[slot] = row[slot - found];
  }
}

}  // namespace

void Knn(Cloud points, Cloud queries, int k, int32_t* neighbors, const Parallel& parallel) {
  const KdTree tree(points, parallel);
  const std::vector<Point> ordered = KdOrder(queries, parallel);
  ForChunks(parallel, queries.size, kQueriesPerTask,
            [&](int64_t begin, int64_t end) { FindNearest(tree, &ordered[begin], end - begin, k, neighbors); });
}

void KnnLevel(Cloud points, int k, int32_t coarse, int32_t* neighbors, int32_t* parents, const Parallel& parallel) {
  const KdTree tree(points, parallel);
  ForChunks(parallel, points.size, kQueriesPerTask, [&](int64_t begin, int64_t end) {
    FindNearest(tree, &tree.points[begin], end - begin, k, neighbors);
    // The first coarse point among the neighbours is the nearest of all. The few points without one search again.
    std::vector<Point> orphans;
    for (int64_t i = begin; i < end; ++i) {
      const Point& point = tree.points[i];
      const int32_t* row = neighbors + int64_t{k} * point.index;
      int32_t parent = kMissing;
      for (int slot = k - 1; slot >= 0; --slot) parent = row[slot] < coarse ? row[slot] : parent;
      parents[point.index] = parent;
      if (parent == kMissing) orphans.push_back(point);
    }
    PacketSearch(tree, Nearest(), 1, coarse).Run(orphans.data(), orphans.size(), parents, 1);
  });
}

void BallQuery(Cloud points, Cloud centers, float radius, int k, int32_t* members, const Parallel& parallel) {
  const KdTree tree(points, parallel);
  const std::vector<Point> ordered = KdOrder(centers, parallel);
  ForChunks(parallel, centers.size, kQueriesPerTask, [&](int64_t begin, int64_t end) {
    const auto row_of = [&](int64_t i) { return members + int64_t{k} * ordered[i].index; };
    PacketSearch(tree, InBall{radius * radius}, k).Run(&ordered[begin], end - begin, members, k);
    std::vector<Point> empty;
    for (int64_t i = begin; i < end; ++i) {
      if (*row_of(i) == kMissing) empty.push_back(ordered[i]);
    }
    PacketSearch(tree, Nearest(), 1).Run(empty.data(), empty.size(), members, k);
    for (int64_t i = begin; i < end; ++i) std::replace(row_of(i), row_of(i) + k, kMissing, int32_t{*row_of(i)});
  });
}

}  // namespace tf_ops
