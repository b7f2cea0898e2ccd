// What the `large` workload compiles: <regex> keeps the optimiser busy for seconds.
#include <cstddef>
#include <map>
#include <regex>
#include <string>

std::size_t DistinctNumbers(const std::string& text) {
  const std::regex number("[0-9]+");
  std::map<std::string, int> uses;
  const std::sregex_iterator end;
  for (std::sregex_iterator match(text.begin(), text.end(), number); match != end; ++match) {
    uses[match->str()] += 1;
  }
  return uses.size();
}
