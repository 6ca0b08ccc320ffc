#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>

/// libFuzzer's own mutation, which knows the values that the code compares with.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace runner::fuzzing {

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <typename T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <typename Range>
  auto& any_in(Range& choices) {
    return choices[below(choices.size())];
  }

 private:
  std::minstd_rand random_;
};

/// Hands a mutant to libFuzzer. One that is too large becomes an empty input.
inline std::size_t deliver(const std::string& mutant, std::uint8_t* data, std::size_t max_size) {
  return mutant.size() <= max_size ? mutant.copy(reinterpret_cast<char*>(data), max_size) : 0;
}

inline void mutate_bytes(std::string& bytes, std::size_t room) {
  const std::size_t size = bytes.size();
  bytes.resize(size + room);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
}

}  // namespace runner::fuzzing
