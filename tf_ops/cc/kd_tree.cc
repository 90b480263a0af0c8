#include "kd_tree.h"

#include "simd.h"

namespace tf_ops {
namespace {

constexpr int64_t kMinParallelPoints = 4096;

Box Bound(const Point* points, int64_t size) {
  const hn::FixedTag<float, 4> row;
  const hn::RebindToSigned<decltype(row)> int_row;
  auto low = hn::Load(row, points->xyz), high = low;
  auto first = hn::BitCast(int_row, low);
  for (int64_t i = 1; i < size; ++i) {
    const auto point = hn::Load(row, points[i].xyz);
    low = hn::Min(low, point);
    high = hn::Max(high, point);
    first = hn::Min(first, hn::BitCast(int_row, point));
  }
  Box box;
  hn::StoreN(low, row, box.low, 3);
  hn::StoreN(high, row, box.high, 3);
  box.first = hn::ExtractLane(first, 3);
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

// Moves the points that precede `*pivot` ahead of it, with no branch to mispredict, and returns its new place.
Point* Partition(Point* begin, Point* end, Point* pivot, int axis) {
  std::swap(*pivot, end[-1]);
  const int64_t limit = SortKey(end[-1], axis);
  Point* boundary = begin;
  for (Point* point = begin; point < end - 1; ++point) {
    const bool precedes = SortKey(*point, axis) < limit;
    std::swap(*point, *boundary);
    boundary += precedes;
  }
  std::swap(*boundary, end[-1]);
  return boundary;
}

// Quickselect, with the median of three pseudo-random points as its pivot.
void SplitAt(Point* begin, Point* middle, Point* end, int axis) {
  uint32_t random = begin->index;
  const auto draw = [&] {
    random = random * 1664525u + 1013904223u;
    return begin + (uint64_t{random} * (end - begin) >> 32);
  };
  while (begin < middle && middle < end) {
    Point *a = draw(), *b = draw(), *c = draw();
    const int64_t ka = SortKey(*a, axis), kb = SortKey(*b, axis), kc = SortKey(*c, axis);
    Point* pivot = Partition(begin, end, (ka < kb) == (kb < kc) ? b : (ka < kb) == (ka < kc) ? c : a, axis);
    if (pivot < middle) {
      begin = pivot + 1;
    } else {
      end = pivot;
    }
  }
}

void Arrange(Point* points, int64_t size, const Parallel& parallel) {
  if (size <= kLeafSize) return;
  int64_t left = kLeafSize;
  while (2 * left < size) left *= 2;
  SplitAt(points, points + left, points + size, WidestAxis(Bound(points, size)));
  const auto arrange_side = [&](int64_t right) {
    Arrange(points + right * left, right ? size - left : left, parallel);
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
  Arrange(points.data(), cloud.size, parallel);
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
