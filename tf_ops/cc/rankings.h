// What "best" means to a search. A ranking turns each lane's squared distance, and a point's index, into Keys, lowest
// best. Neither a longer distance nor a higher index may lower a key. None() is worse than any point that qualifies.
#pragma once

#include <cmath>
#include <cstdint>

#include "simd.h"

namespace tf_ops {

constexpr int32_t kMissing = INT32_MAX;

// By distance, then index.
struct Nearest {
  // A key is held as the bits of a double, distance above index, since every instruction set has a minimum of doubles.
  struct Keys {
    static constexpr hn::Repartition<double, decltype(kFloats)> kDoubles{};
    hn::Vec<decltype(kDoubles)> a, b;

    HWY_INLINE Keys Min(const Keys& other) const { return {hn::Min(a, other.a), hn::Min(b, other.b)}; }
    HWY_INLINE Keys Max(const Keys& other) const { return {hn::Max(a, other.a), hn::Max(b, other.b)}; }
    HWY_INLINE bool AnyBelow(const Keys& other) const {
      return !hn::AllFalse(kDoubles, hn::Or(hn::Lt(a, other.a), hn::Lt(b, other.b)));
    }
    HWY_INLINE size_t CountBelow(const Keys& other) const {
      return hn::CountTrue(kDoubles, hn::Lt(a, other.a)) + hn::CountTrue(kDoubles, hn::Lt(b, other.b));
    }
    // Interleaving works in blocks of four lanes: the first two go to `a`, the others to `b`.
    static int WordOfIndex(int lane) { return (lane & 2 ? kLanes : 0) + (lane & ~3) + 2 * (lane & 1); }
  };

  HWY_INLINE Keys operator()(Floats squared_distance, int32_t index) const {
    // The offset keeps the double normal: TensorFlow's threads read subnormal numbers as zero.
    const Ints high = hn::Add(hn::BitCast(kInts, squared_distance), hn::Set(kInts, 1 << 20));
    const Ints low = hn::Set(kInts, index);
    return {hn::BitCast(Keys::kDoubles, hn::InterleaveLower(kInts, low, high)),
            hn::BitCast(Keys::kDoubles, hn::InterleaveUpper(kInts, low, high))};
  }
  Keys None() const { return (*this)(hn::Set(kFloats, INFINITY), kMissing); }
};

// The points strictly inside a ball, by index.
struct InBall {
  struct Keys {
    Ints index;

    HWY_INLINE Keys Min(const Keys& other) const { return {hn::Min(index, other.index)}; }
    HWY_INLINE Keys Max(const Keys& other) const { return {hn::Max(index, other.index)}; }
    HWY_INLINE bool AnyBelow(const Keys& other) const { return !hn::AllFalse(kInts, hn::Lt(index, other.index)); }
    HWY_INLINE size_t CountBelow(const Keys& other) const { return hn::CountTrue(kInts, hn::Lt(index, other.index)); }
    static int WordOfIndex(int lane) { return lane; }
  };

  HWY_INLINE Keys operator()(Floats squared_distance, int32_t index) const {
    const auto inside = hn::RebindMask(kInts, hn::Lt(squared_distance, hn::Set(kFloats, squared_radius)));
    return {hn::IfThenElse(inside, hn::Set(kInts, index), None().index)};
  }
  Keys None() const { return {hn::Set(kInts, kMissing)}; }

  float squared_radius;
};

}  // namespace tf_ops
