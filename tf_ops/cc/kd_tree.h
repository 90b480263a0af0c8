// A k-d tree with no pointers: the points are ordered so that each aligned run of kLeafSize * 2^level is a node.
#pragma once

#include <vector>

#include "geometry.h"

namespace tf_ops {

constexpr int kLeafSize = 16;

struct alignas(16) Point {
  float xyz[3];
  int32_t index;
};

struct alignas(32) Box {
  float low[3];
  int32_t first;  // The lowest index inside, which lets a search skip boxes that could only lose a tie.
  float high[3];
};

std::vector<Point> KdOrder(Cloud cloud, const Parallel& parallel);

struct KdTree {
  KdTree(Cloud cloud, const Parallel& parallel);

  std::vector<Point> points;
  std::vector<std::vector<Box>> levels;  // Leaves first. Node i's children are 2i and, if it exists, 2i + 1.
};

}  // namespace tf_ops
