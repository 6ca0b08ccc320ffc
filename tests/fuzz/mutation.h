#pragma once

#include <bit>
#include <cmath>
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

// Numbers of the kinds that find faults: small ones, neighbours of the old one, and those at the ends of a range.

inline std::int32_t telling_float_bits(Dice& dice) {
  const auto size = dice.any_of<float>({0, 1e-40F, 1e-6F, 0.3F, 1, 2, 7.5F, 255, 65536, 3e9F, 3e38F, INFINITY, NAN});
  return std::bit_cast<std::int32_t>(dice.one_in(3) ? -size : size);
}

inline std::int64_t telling_integer(Dice& dice, std::int64_t old, int bits) {
  const auto small = static_cast<std::int64_t>(dice.below(11)) - 2;
  const std::int64_t power = (std::int64_t{1} << dice.below(bits)) - static_cast<std::int64_t>(dice.below(2));
  return dice.any_of({small, small, small, old + 1, old - 1, old * 2, power, -power});
}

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
