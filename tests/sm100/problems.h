// Random operands for the kernels on the model, and what their product must be.
#pragma once

#include <functional>
#include <iosfwd>
#include <vector>

#include "kernels/common/matrix.h"
#include "kernels/matmul/product.h"
#include "kernels/quantize/quantize.h"

struct Shape {
  int m, n, k;
  std::vector<int> offsets = {};  // Each group's end row, or none for a dense product.
  bool splits = false;            // Which schedules to run: those that split K, or the others.
  int batch = 1;                  // Of dense products. Their rows count on from one to the next.

  int experts() const { return offsets.size(); }
  int layers() const { return std::max(experts(), batch); }
  // Or its product of a batch. -1 for a row in no group.
  int ExpertOf(int row) const;
  // `list` backs the result.
  warpkiln::RowTiles Tiles(int height, std::vector<warpkiln::RowTile>& list) const;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

// Matrices with NaNs around them, and between their rows.
class Storage {
 public:
  warpkiln::MatrixStack stack;

  Storage(const Storage&) = delete;

 protected:
  Storage(warpkiln::DType dtype, int layers, int rows, int cols, int pitch, bool transposed);
  uint8_t* At(int layer, int row, int col) const;

  std::vector<uint8_t> bytes_;
};

// Finite codes, in rows that are aligned to 32 bytes.
class Codes : public Storage {
 public:
  Codes(warpkiln::MxFormat format, int layers, int rows, int k);
  double operator()(int layer, int row, int k) const;

 private:
  warpkiln::MxFormat format_;
};

// Values that differ widely, since equal ones would hide a wrong index.
class Floats : public Storage {
 public:
  Floats(warpkiln::DType dtype, int layers, int rows, int cols, bool transposed = false);
  // Rows that TMA can address, whatever their length, and values of either sign.
  struct Aligned {};
  Floats(Aligned, warpkiln::DType dtype, int layers, int rows, int cols);
  double operator()(int layer, int row, int col) const;

  void SetBits(int layer, int row, int col, uint8_t bits) { *At(layer, row, col) = bits; }
  void Erase();
  // The elements and the bytes around them that no longer are as Erase left them.
  int CountWritten() const;

 private:
  void Fill(int rows, int cols, bool has_signs);
};

// The output of a @ b.T + bias + acc, where `a` and `b` give the scaled values. With `squares`,
// relu2 comes before acc.
class Output {
 public:
  Output(const Shape& shape, warpkiln::DType dtype, const std::function<double(int row, int k)>& a,
         const std::function<double(int expert, int row, int k)>& b, bool squares = false);

  warpkiln::matmul::Epilogue epilogue() const;

  void Reset() { out_.Erase(); }
  // Throws unless each element of a group is within the bound, and nothing else was written.
  void Check() const;

 private:
  Shape shape_;
  bool squares_;
  Floats out_, bias_, acc_;
  std::vector<double> exact_, magnitude_;
};
