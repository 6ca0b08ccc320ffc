// Prints the best classes of a picture: classify MODEL PICTURE
#include <iostream>

#include "tasks/predictor.h"

int main(int count, char** arguments) try {
  if (count != 3) throw runner::Error(runner::Fault::Usage, "usage: classify MODEL PICTURE");
  runner::Predictor predictor(arguments[1], {.answers = {.task = "classify"}});
  const runner::Answer answer = predictor.predict(arguments[2]).answer;
  const std::vector<std::string>& labels = predictor.labels();
  for (const auto& [index, score] : *answer.top) {
    std::cout << score << ' ' << (labels.empty() ? std::to_string(index) : labels[index]) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
