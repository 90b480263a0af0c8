// Finds the k best points for each of kLanes nearby queries, which share one vector and one walk of the tree.
#pragma once

#include <cmath>
#include <vector>

#include "kd_tree.h"
#include "simd.h"

namespace tf_ops {

// One (score, index) pair for each lane. A pair is held as the bits of a double, score above index, so that one
// floating-point minimum, which every instruction set has, orders by score and breaks ties by index.
class Keys {
 public:
  Keys() = default;
  HWY_INLINE Keys(Floats score, int32_t index) {
    // The offset keeps the double normal: TensorFlow's threads read subnormal numbers as zero.
    const Ints high = hn::Add(hn::BitCast(kInts, score), hn::Set(kInts, 1 << 20)), low = hn::Set(kInts, index);
    a_ = hn::BitCast(kDoubles, hn::InterleaveLower(kInts, low, high));
    b_ = hn::BitCast(kDoubles, hn::InterleaveUpper(kInts, low, high));
  }

  HWY_INLINE Keys Min(const Keys& other) const { return {hn::Min(a_, other.a_), hn::Min(b_, other.b_)}; }
  HWY_INLINE Keys Max(const Keys& other) const { return {hn::Max(a_, other.a_), hn::Max(b_, other.b_)}; }
  HWY_INLINE bool AnyBelow(const Keys& other) const {
    return !hn::AllFalse(kDoubles, hn::Or(hn::Lt(a_, other.a_), hn::Lt(b_, other.b_)));
  }
  HWY_INLINE size_t CountBelow(const Keys& other) const {
    return hn::CountTrue(kDoubles, hn::Lt(a_, other.a_)) + hn::CountTrue(kDoubles, hn::Lt(b_, other.b_));
  }
  HWY_INLINE int32_t Index(int lane) const {
    // Interleaving works in blocks of four lanes: the first two go to a_, the others to b_.
    const int word = (lane & 2 ? kLanes : 0) + (lane & ~3) + 2 * (lane & 1);
    int32_t index;
    hwy::CopyBytes<sizeof(index)>(reinterpret_cast<const char*>(this) + sizeof(index) * word, &index);
    return index;
  }

 private:
  static constexpr hn::Repartition<double, decltype(kFloats)> kDoubles{};
  using Doubles = hn::Vec<decltype(kDoubles)>;

  HWY_INLINE Keys(Doubles a, Doubles b) : a_(a), b_(b) {}

  Doubles a_, b_;
};

// A score maps a squared distance to a rank, lowest best, and never decreases. Scores above 1e38 do not qualify.
struct Nearest {
  HWY_INLINE Floats operator()(Floats squared_distance) const { return squared_distance; }
};

// All the points in the ball tie, so the lowest indices win.
struct InBall {
  float squared_radius;
  HWY_INLINE Floats operator()(Floats squared_distance) const {
    return hn::IfThenZeroElse(hn::Lt(squared_distance, hn::Set(kFloats, squared_radius)), hn::Set(kFloats, 2e38f));
  }
};

constexpr int32_t kMissing = INT32_MAX;

template <class Score>
class PacketSearch {
 public:
  // Only points whose index is below `limit` are found.
  PacketSearch(const KdTree& tree, Score score, int k, int32_t limit = kMissing)
      : tree_(tree), score_(score), limit_(limit), best_(k) {}

  // Writes each query's best points, then kMissing if there are under k, to the row of `rows` that has its index.
  void Run(const Point* queries, int64_t count, int32_t* rows, int64_t row_size) {
    for (int64_t start = 0; start < count; start += kLanes) {
      const int lanes = std::min<int64_t>(kLanes, count - start);
      Load(queries + start, lanes);
      Visit(tree_.levels.size() - 1, 0);
      for (int lane = 0; lane < lanes; ++lane) {
        int32_t* row = rows + queries[start + lane].index * row_size;
        for (const Keys& keys : best_) *row++ = keys.Index(lane);
      }
    }
  }

 private:
  void Load(const Point* queries, int lanes) {
    HWY_ALIGN float columns[3][kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int axis = 0; axis < 3; ++axis) columns[axis][lane] = queries[std::min(lane, lanes - 1)].xyz[axis];
    }
    queries_ = {hn::Load(kFloats, columns[0]), hn::Load(kFloats, columns[1]), hn::Load(kFloats, columns[2])};
    std::fill(best_.begin(), best_.end(), Keys(hn::Set(kFloats, 1e38f), kMissing));
  }

  // No point in the box has a lower key.
  HWY_INLINE Keys LowerBound(const Box& box) const {
    return {score_(SquaredDistanceToBox(queries_, Broadcast(box.low), Broadcast(box.high))), box.first};
  }

  void Visit(int level, size_t node) {
    if (tree_.levels[level][node].first >= limit_) return;
    if (level == 0) return Scan(node);
    const std::vector<Box>& boxes = tree_.levels[level - 1];
    const size_t left = 2 * node;
    if (left + 1 == boxes.size()) return Visit(level - 1, left);
    const Keys bounds[2] = {LowerBound(boxes[left]), LowerBound(boxes[left + 1])};
    const Keys& worst = best_.back();
    // Only the lanes that can still gain vote on the order, so a stray query gets its way once the rest are done.
    const size_t for_left = bounds[0].CountBelow(bounds[1].Min(worst));
    const size_t for_right = bounds[1].CountBelow(bounds[0].Min(worst));
    if (for_left + for_right == 0) return;
    const int side = for_right > for_left;
    Visit(level - 1, left + side);
    if (bounds[1 - side].AnyBelow(worst)) Visit(level - 1, left + 1 - side);
  }

  void Scan(size_t leaf) {
    const Point* points = &tree_.points[leaf * kLeafSize];
    const int size = std::min<size_t>(kLeafSize, tree_.points.size() - leaf * kLeafSize);
    const Keys worst = best_.back();
    Keys candidates[kLeafSize];
    int count = 0;
    for (int i = 0; i < size; ++i) {
      const Keys keys(score_(SquaredDistance(queries_, Broadcast(points[i].xyz))), points[i].index);
      candidates[count] = keys;
      count += keys.AnyBelow(worst) & (points[i].index < limit_);
    }
    int done = 0;
    for (; done + 4 <= count; done += 4) Insert<4>(candidates + done);
    for (; done < count; ++done) Insert<1>(candidates + done);
  }

  // Insertion sort in every lane at once: each slot keeps the lower key and passes the higher one on.
  template <int kCount>
  HWY_INLINE void Insert(const Keys* candidates) {
    Keys carried[kCount];
    for (int i = 0; i < kCount; ++i) carried[i] = candidates[i];
    for (Keys& slot : best_) {
      Keys kept = slot;
      for (Keys& keys : carried) {
        const Keys lower = kept.Min(keys);
        keys = kept.Max(keys);
        kept = lower;
      }
      slot = kept;
    }
  }

  const KdTree& tree_;
  const Score score_;
  const int32_t limit_;
  std::vector<Keys> best_;  // Ascending in each lane.
  Vectors queries_;
};

}  // namespace tf_ops
