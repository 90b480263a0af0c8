// Farthest point sampling. A new sample can only bring nearby points closer to the chosen set, so it is pushed down a
// tree of 16 children a node, past every box that lies further from it than the box's own farthest point.
#include <cmath>

#include "geometry.h"
#include "kd_tree.h"
#include "simd.h"

namespace tf_ops {
namespace {

constexpr int kFanOutBits = 4;
constexpr int kFanOut = 1 << kFanOutBits;
static_assert(kFanOut == kLeafSize && kFanOut % kLanes == 0);

using Column = float[kFanOut];

// For each child of a node: its lowest corner, and its farthest point from the chosen set. A leaf's children are
// points.
struct alignas(64) Children {
  Column low[3];
  Column distance;  // Squared; negative where there is no child.
  int32_t index[kFanOut];
};

struct alignas(64) HighCorners {
  Column high[3];
};

HWY_INLINE Vectors LoadColumns(const Column* columns, int start) {
  return {hn::Load(kFloats, columns[0] + start), hn::Load(kFloats, columns[1] + start),
          hn::Load(kFloats, columns[2] + start)};
}

class Sampler {
 public:
  explicit Sampler(const KdTree& tree) {
    AddLevel(tree.points.size());
    for (size_t i = 0; i < tree.points.size(); ++i) SetChild(i, tree.points[i].xyz, tree.points[i].index);
    for (size_t level = 0; nodes_.back().size() > 1; level += kFanOutBits) {
      const std::vector<Box>& boxes = tree.levels[level];
      AddLevel(boxes.size());
      corners_.emplace_back(nodes_.back().size());
      for (size_t i = 0; i < boxes.size(); ++i) {
        SetChild(i, boxes[i].low, boxes[i].first);
        for (int axis = 0; axis < 3; ++axis) corners_.back()[i / kFanOut].high[axis][i % kFanOut] = boxes[i].high[axis];
      }
    }
  }

  // Adds a point to the chosen set, and returns the index of the point that is now farthest from it.
  int32_t Choose(const float* xyz) {
    sample_ = Broadcast(xyz);
    float distance;
    int32_t index;
    Update(nodes_.size() - 1, 0, &distance, &index);
    return index;
  }

 private:
  void AddLevel(int64_t children) {
    Children none = {};
    std::fill_n(none.distance, kFanOut, -1.0f);
    nodes_.emplace_back(CeilDiv(children, kFanOut), none);
  }

  void SetChild(size_t i, const float* low, int32_t index) {
    Children& node = nodes_.back()[i / kFanOut];
    for (int axis = 0; axis < 3; ++axis) node.low[axis][i % kFanOut] = low[axis];
    node.distance[i % kFanOut] = INFINITY;
    node.index[i % kFanOut] = index;
  }

  static HWY_INLINE void FindFarthest(const Children& node, float* distance, int32_t* index) {
    Floats most = hn::Load(kFloats, node.distance);
    for (int i = kLanes; i < kFanOut; i += kLanes) most = hn::Max(most, hn::Load(kFloats, node.distance + i));
    most = hn::MaxOfLanes(kFloats, most);
    Ints first = hn::Set(kInts, INT32_MAX);
    for (int i = 0; i < kFanOut; i += kLanes) {
      const auto ties = hn::RebindMask(kInts, hn::Eq(hn::Load(kFloats, node.distance + i), most));
      first = hn::IfThenElse(ties, hn::Min(first, hn::Load(kInts, node.index + i)), first);
    }
    *distance = hn::GetLane(most);
    *index = hn::ReduceMin(kInts, first);
  }

  void Update(int level, size_t position, float* distance, int32_t* index) {
    Children& node = nodes_[level][position];
    for (int i = 0; i < kFanOut; i += kLanes) {
      const Vectors low = LoadColumns(node.low, i);
      const Floats known = hn::Load(kFloats, node.distance + i);
      if (level == 0) {
        hn::Store(hn::Min(known, SquaredDistance(low, sample_)), kFloats, node.distance + i);
        continue;
      }
      const Vectors high = LoadColumns(corners_[level - 1][position].high, i);
      uint32_t reached = 0;
      hn::StoreMaskBits(kFloats, hn::Lt(SquaredDistanceToBox(sample_, low, high), known),
                        reinterpret_cast<uint8_t*>(&reached));
      for (; reached; reached &= reached - 1) {
        const int child = i + hwy::Num0BitsBelowLS1Bit_Nonzero32(reached);
        Update(level - 1, position * kFanOut + child, &node.distance[child], &node.index[child]);
      }
    }
    FindFarthest(node, distance, index);
  }

  std::vector<std::vector<Children>> nodes_;       // Leaves first.
  std::vector<std::vector<HighCorners>> corners_;  // For the levels above the leaves.
  Vectors sample_;
};

}  // namespace

void FarthestPointSample(Cloud points, int32_t count, int32_t* chosen, const Parallel& parallel) {
  Sampler sampler(KdTree(points, parallel));
  for (int32_t i = 0; i < count; ++i) chosen[i] = i == 0 ? 0 : sampler.Choose(points.xyz + int64_t{3} * chosen[i - 1]);
}

}  // namespace tf_ops
