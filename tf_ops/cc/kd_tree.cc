#include "kd_tree.h"

#include "simd.h"

namespace tf_ops {
namespace {

constexpr int64_t kMinParallelPoints = 4096;

Box Bound(const Point* points, int64_t size) {
  const hn::FixedTag<float, 4> row;
  auto low = hn::Load(row, points->xyz), high = low;
  int32_t first = points->index;
  for (int64_t i = 1; i < size; ++i) {
    const auto point = hn::Load(row, points[i].xyz);
    low = hn::Min(low, point);
    high = hn::Max(high, point);
    first = std::min(first, points[i].index);
  }
  Box box;
  hn::StoreN(low, row, box.low, 3);
  hn::StoreN(high, row, box.high, 3);
  box.first = first;
  return box;
}

Box Merge(Box a, const Box& b) {
  for (int axis = 0; axis < 3; ++axis) {
    a.low[axis] = std::min(a.low[axis], b.low[axis]);
    a.high[axis] = std::max(a.high[axis], b.high[axis]);
  }
  a.first = std::min(a.first, b.first);
  return a;
}

int WidestAxis(const Box& box) {
  const float x = box.high[0] - box.low[0], y = box.high[1] - box.low[1], z = box.high[2] - box.low[2];
  return x >= y && x >= z ? 0 : y >= z ? 1 : 2;
}

// Orders points along an axis, then by index. No two are equal, so duplicates split as evenly as any others.
int64_t SortKey(const Point& point, int axis) {
  const int32_t bits = hwy::BitCastScalar<int32_t>(point.xyz[axis]);
  return int64_t{bits ^ ((bits >> 31) & INT32_MAX)} * (int64_t{1} << 32) + point.index;
}

// The key that has `rank` keys below it, by vectorised quickselect. Overwrites `keys`, up to a whole vector.
int64_t SelectKey(int64_t* keys, int64_t size, int64_t rank) {
  const hn::CappedTag<int64_t, kLeafSize> tag;
  const int64_t lanes = hn::Lanes(tag);
  uint32_t random = keys[0];
  const auto draw = [&] {
    random = random * 1664525u + 1013904223u;
    return keys[uint64_t{random} * size >> 32];
  };
  const auto remaining = [&](int64_t i) { return hn::Lt(hn::Iota(tag, 0), hn::Set(tag, size - i)); };
  while (true) {
    const int64_t a = draw(), b = draw(), c = draw();
    const int64_t pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
    int64_t below = 0;
    for (int64_t i = 0; i < size; i += lanes) {
      below += hn::CountTrue(tag, hn::And(remaining(i), hn::Lt(hn::LoadU(tag, keys + i), hn::Set(tag, pivot))));
    }
    if (below == rank) return pivot;
    // Inverting every bit reverses the order, so one loop keeps either side of the pivot.
    const int64_t invert = below < rank ? -1 : 0;
    int64_t kept = 0;
    for (int64_t i = 0; i < size; i += lanes) {
      const auto some = hn::LoadU(tag, keys + i);
      const auto on_side = hn::Lt(hn::Xor(some, hn::Set(tag, invert)), hn::Set(tag, pivot ^ invert));
      const auto keep = hn::And(remaining(i), on_side);
      hn::StoreU(hn::Compress(some, keep), tag, keys + kept);
      kept += hn::CountTrue(tag, keep);
    }
    rank -= invert & (below + 1);
    size = kept;
  }
}

// Moves the `left` lowest points along `axis` to the front, with no branch to mispredict.
void Split(Point* points, int64_t* keys, int64_t size, int64_t left, int axis) {
  for (int64_t i = 0; i < size; ++i) keys[i] = SortKey(points[i], axis);
  const int64_t limit = SelectKey(keys, size, left);
  int64_t misplaced = 0;
  for (int64_t i = 0; i < left; ++i) {
    keys[misplaced] = i;
    misplaced += SortKey(points[i], axis) >= limit;
  }
  for (int64_t i = left, found = misplaced; i < size; ++i) {
    keys[found] = i;
    found += SortKey(points[i], axis) < limit;
  }
  for (int64_t i = 0; i < misplaced; ++i) std::swap(points[keys[i]], points[keys[misplaced + i]]);
}

// `keys` is scratch space, as long as the points' leaves.
void Arrange(Point* points, int64_t* keys, int64_t size, const Parallel& parallel) {
  if (size <= kLeafSize) return;
  int64_t left = kLeafSize;
  while (2 * left < size) left *= 2;
  Split(points, keys, size, left, WidestAxis(Bound(points, size)));
  const auto arrange_side = [&](int64_t right) {
    Arrange(points + right * left, keys + right * left, right ? size - left : left, parallel);
  };
  if (size > kMinParallelPoints) return parallel(2, arrange_side);
  arrange_side(0);
  arrange_side(1);
}

}  // namespace

std::vector<Point> KdOrder(Cloud cloud, const Parallel& parallel) {
  std::vector<Point> points(cloud.size);
  for (int32_t i = 0; i < cloud.size; ++i) {
    const float* xyz = cloud.xyz + int64_t{3} * i;
    points[i] = {{xyz[0], xyz[1], xyz[2]}, i};
  }
  std::vector<int64_t> keys(CeilDiv(cloud.size, kLeafSize) * kLeafSize);
  Arrange(points.data(), keys.data(), cloud.size, parallel);
  return points;
}

KdTree::KdTree(Cloud cloud, const Parallel& parallel) : points(KdOrder(cloud, parallel)) {
  std::vector<Box> boxes(CeilDiv(cloud.size, kLeafSize));
  for (int64_t i = 0; i < cloud.size; i += kLeafSize) {
    boxes[i / kLeafSize] = Bound(&points[i], std::min<int64_t>(kLeafSize, cloud.size - i));
  }
  levels.push_back(std::move(boxes));
  while (levels.back().size() > 1) {
    const std::vector<Box>& children = levels.back();
    std::vector<Box> parents(CeilDiv(children.size(), 2));
    for (size_t i = 0; i < parents.size(); ++i) {
      parents[i] = Merge(children[2 * i], children[std::min(2 * i + 1, children.size() - 1)]);
    }
    levels.push_back(std::move(parents));
  }
}

}  // namespace tf_ops
