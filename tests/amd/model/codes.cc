#include "tests/amd/model/codes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

namespace {

struct Table {
  std::vector<float> values;
  std::vector<float> magnitudes;  // The finite ones, which ascend with their codes.
};

std::map<model::Codes, Table> tables;

}  // namespace

void ModelSetCodes(model::Codes format, const float* values, int count) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  tables[format] = {{values, values + count},
                    {values, std::find_if_not(values, values + count / 2, is_finite)}};
}

float ModelDecode(model::Codes format, uint32_t code) {
  const std::vector<float>& values = tables.at(format).values;
  const float value = values[code % values.size()];
  return std::isnan(value) ? -NAN : value;
}

uint32_t ModelEncode(model::Codes format, float value) {
  const auto& [values, magnitudes] = tables.at(format);
  const float magnitude = std::fabs(value);
  if (!(magnitude <= magnitudes.back())) return 1;
  uint32_t code = std::ranges::lower_bound(magnitudes, magnitude) - magnitudes.begin();
  if (code > 0) {
    const float middle = (magnitudes[code - 1] + magnitudes[code]) / 2;
    code -= magnitude < middle || (magnitude == middle && code % 2);
  }
  const uint32_t negative = code + values.size() / 2;
  return std::signbit(value) && !std::isnan(values[negative]) ? negative : code;  // FNUZ has no -0.
}
