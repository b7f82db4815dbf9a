// Copies the headers that a source includes, directly or not, into a folder of their own.
//
//   prune FOLDER SOURCE [NAME=PATH]... [--forced NAME]...
//
// NAME is how an #include spells the header at PATH. Conditions are ignored, so that one folder
// serves every architecture.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace {

// Returns the name between the quotes or brackets of an #include line, and otherwise nothing.
std::string IncludedName(const std::string& line) {
  std::istringstream words(line);
  char hash = 0, opening = 0;
  std::string directive(7, ' '), name;
  words >> hash >> std::ws;
  words.read(directive.data(), directive.size()) >> opening;
  if (hash != '#' || directive != "include") return "";
  std::getline(words, name, opening == '<' ? '>' : '"');
  return name;
}

std::string Read(const std::string& path, std::vector<std::string>& included) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::string text;
  for (std::string line; std::getline(file, line); text += line + '\n') {
    if (std::string name = IncludedName(line); !name.empty()) included.push_back(name);
  }
  return text;
}

void Prune(const std::vector<std::string>& args) {
  const std::filesystem::path folder = args.at(0);
  std::map<std::string, std::string> paths;
  std::vector<std::string> wanted;
  for (size_t i = 2; i < args.size(); ++i) {
    if (args[i] == "--forced") {
      wanted.push_back(args.at(++i));
    } else {
      const size_t equals = args[i].find('=');
      paths[args[i].substr(0, equals)] = args[i].substr(equals + 1);
    }
  }
  Read(args.at(1), wanted);
  while (!wanted.empty()) {
    const auto header = paths.extract(wanted.back());
    wanted.pop_back();
    if (!header) continue;  // Another repository's, or copied already.
    const std::filesystem::path path = folder / header.key();
    std::filesystem::create_directories(path.parent_path());
    std::ofstream copy(path);
    copy.exceptions(std::ios::failbit | std::ios::badbit);
    // Errors, __FILE__ and -lineinfo then name the original.
    copy << "#line 1 \"" << header.mapped() << "\"\n" << Read(header.mapped(), wanted);
    copy.close();
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Prune({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "prune: " << error.what() << '\n';
    return 1;
  }
}
