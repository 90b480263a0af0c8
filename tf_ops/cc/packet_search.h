// Finds the k best points for each of kLanes nearby queries, which share one vector and one walk of the tree.
#pragma once

#include <cstring>
#include <vector>

#include "kd_tree.h"
#include "rankings.h"

namespace tf_ops {

template <class Ranking>
class PacketSearch {
 public:
  // Only points whose index is below `limit` are found.
  PacketSearch(const KdTree& tree, Ranking rank, int k, int32_t limit = kMissing)
      : tree_(tree), rank_(rank), limit_(limit), best_(k) {}

  // Writes each query's best points, then kMissing if there are under k, to the row of `rows` that has its index.
  void Run(const Point* queries, int64_t count, int32_t* rows, int64_t row_size) {
    for (int64_t start = 0; start < count; start += kLanes) {
      const int lanes = std::min<int64_t>(kLanes, count - start);
      Load(queries + start, lanes);
      Visit(tree_.levels.size() - 1, 0);
      for (int lane = 0; lane < lanes; ++lane) {
        int32_t* row = rows + queries[start + lane].index * row_size;
        const size_t offset = sizeof(int32_t) * Keys::WordOfIndex(lane);
        for (const Keys& keys : best_) std::memcpy(row++, reinterpret_cast<const char*>(&keys) + offset, sizeof(*row));
      }
    }
  }

 private:
  using Keys = typename Ranking::Keys;

  void Load(const Point* queries, int lanes) {
    HWY_ALIGN float columns[3][kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int axis = 0; axis < 3; ++axis) columns[axis][lane] = queries[std::min(lane, lanes - 1)].xyz[axis];
    }
    queries_ = {hn::Load(kFloats, columns[0]), hn::Load(kFloats, columns[1]), hn::Load(kFloats, columns[2])};
    std::fill(best_.begin(), best_.end(), rank_.None());
  }

  // No point in the box has a lower key.
  HWY_INLINE Keys LowerBound(const Box& box) const {
    return rank_(SquaredDistanceToBox(queries_, Broadcast(box.low), Broadcast(box.high)), box.first);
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
      const Keys keys = rank_(SquaredDistance(queries_, Broadcast(points[i].xyz)), points[i].index);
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
  const Ranking rank_;
  const int32_t limit_;
  std::vector<Keys> best_;  // Ascending in each lane.
  Vectors queries_;
};

}  // namespace tf_ops
