// Runs a C++ test's cases, and prints each one's result.
#pragma once

#include <functional>
#include <iostream>
#include <source_location>
#include <stdexcept>
#include <string>

inline int failed_cases = 0;

inline void Expect(bool holds, std::source_location place = std::source_location::current()) {
  if (!holds) throw std::logic_error("line " + std::to_string(place.line()) + " does not hold");
}

inline void Case(const std::string& name, const std::function<void()>& body) {
  try {
    body();
    std::cout << "ok      " << name << std::endl;
  } catch (const std::exception& error) {
    ++failed_cases;
    std::cout << "FAILED  " << name << ": " << error.what() << std::endl;
  }
}
