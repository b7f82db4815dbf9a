#pragma once

#include <string>

namespace tensorrt_llm::common {

// Keeps its last message for the test to read.
struct Logger {
  enum Level { DEBUG };

  static Logger* getLogger() {
    static Logger logger;
    return &logger;
  }
  bool isEnabled(Level) const { return true; }
  void setLevel(Level) {}
  void log(Level, const char* /*format*/, const char* message) { last_message = message; }

  std::string last_message;
};

}  // namespace tensorrt_llm::common
