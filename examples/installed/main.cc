#include <podring/podring.h>

#include <iostream>

int main(int argc, char** argv) {
  podring::Context context = podring::Context::Create().value();
  const auto model = context.Fit({.data = argc > 1 ? argv[1] : "datasets/fashion-mnist"});
  const auto test = model.ok() ? context.Evaluate(*model) : model.status();
  if (test.ok()) std::cout << "accuracy " << test->accuracy << "\n";
  if (!test.ok()) std::cerr << test.status() << "\n";
  return test.ok() ? 0 : 1;
}
