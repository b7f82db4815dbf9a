// What the cost models share. Times are in microseconds, and docs/tuning.md has the method.
#pragma once

#include <cmath>
#include <initializer_list>

#include "kernels/runtime/device_facts.h"

namespace warpkiln {

// At the peak rate.
inline double DramUs(double bytes, const DeviceFacts& device) {
  return bytes / (1e3 * device.dram_gb_per_s);
}

// Close to the greatest of several times that overlap, and above it where they are alike.
inline double Overlapped(std::initializer_list<double> times, double power = 4) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

// A cluster must fit in one group of SMs, which leaves some unused. The shares are an H100's.
inline int UsableSms(int cluster, const DeviceFacts& device) {
  const int of_132 = cluster <= 2   ? 132
                     : cluster == 3 ? 114
                     : cluster == 5 ? 110
                     : cluster == 6 ? 102
                                    : 120;
  return device.sm_count * of_132 / 132;
}

}  // namespace warpkiln
