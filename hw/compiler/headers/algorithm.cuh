// The part of <algorithm> that kernels use, mostly to work out constants. A -D may define T.
#pragma once

namespace std {
template <class _T> constexpr const _T& min(const _T& a, const _T& b) { return b < a ? b : a; }
template <class _T> constexpr const _T& max(const _T& a, const _T& b) { return a < b ? b : a; }
template <class _T> constexpr const _T& clamp(const _T& x, const _T& low, const _T& high) {
  return x < low ? low : high < x ? high : x;
}
}  // namespace std
