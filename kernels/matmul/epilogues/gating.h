// Which rows of b an activation takes together.
#pragma once

#include "kernels/matmul/activation.h"

namespace warpkiln::matmul {

constexpr bool IsGated(Activation activation) {
  return activation != Activation::kNone && activation != Activation::kRelu2;
}

// Otherwise all gate rows come before all up rows.
constexpr bool Alternates(Activation activation) { return activation == Activation::kGptOss; }

// Of gpt-oss's gate. Only an expert layer's caller can change them.
struct GateConstants {
  float alpha = 1.702f, limit = 7;
};

// The order in which a kernel takes the rows of b. For a gated activation, eight gate rows are
// followed by their eight up rows, which puts a gate and its up in the same thread of any MMA.
struct RowOrder {
  static constexpr RowOrder Of(Activation activation, int n) {
    if (!IsGated(activation)) return {};
    return Alternates(activation) ? RowOrder{16, 1, 2} : RowOrder{8, n / 2, 1};
  }

  // The row of b that the kernel takes as its i-th.
  constexpr int operator[](uint32_t i) const {
    return i / 16 * sixteenth + i / 8 % 2 * eighth + i % 8 * next;
  }
  constexpr bool is_paired() const { return sixteenth != 16 || next != 1; }
  constexpr bool has_halves() const { return sixteenth != 16; }

  int sixteenth = 16, eighth = 8, next = 1;  // Rows of b from one of the kernel's to that one.
};

}  // namespace warpkiln::matmul
