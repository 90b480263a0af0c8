// Vectors of the widest kind that the compiler's flags allow, and the distances that every search shares.
#pragma once

#include "hwy/highway.h"

namespace tf_ops {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 16> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
constexpr int kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;

struct Vectors {
  Floats x, y, z;
};

HWY_INLINE Vectors Broadcast(const float* xyz) {
  return {hn::Set(kFloats, xyz[0]), hn::Set(kFloats, xyz[1]), hn::Set(kFloats, xyz[2])};
}

HWY_INLINE Floats SquaredDistance(const Vectors& a, const Vectors& b) {
  const Floats x = hn::Sub(a.x, b.x), y = hn::Sub(a.y, b.y), z = hn::Sub(a.z, b.z);
  return hn::Add(hn::Add(hn::Mul(x, x), hn::Mul(y, y)), hn::Mul(z, z));
}

// Rounding is monotonic, so this never exceeds the SquaredDistance of a point in the box: pruning by it is exact.
HWY_INLINE Floats SquaredDistanceToBox(const Vectors& point, const Vectors& low, const Vectors& high) {
  return SquaredDistance(
      point, {hn::Clamp(point.x, low.x, high.x), hn::Clamp(point.y, low.y, high.y), hn::Clamp(point.z, low.z, high.z)});
}

}  // namespace tf_ops
