// Links the shapes model. Built with MACE, it draws a circle and asks the model what it sees.

#include <cstdio>

#include "shapes_model.h"

namespace {

void Describe(const char *role, const modelbuild_tensor &tensor) {
  std::printf("%s %s:", role, tensor.name);
  for (int axis = 0; axis < tensor.rank; ++axis) std::printf(" %d", static_cast<int>(tensor.shape[axis]));
  std::printf("\n");
}

}  // namespace

#ifdef WITH_MACE
#include <cmath>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "mace/public/mace.h"

namespace {

mace::MaceTensor Allocate(const modelbuild_tensor &tensor) {
  std::shared_ptr<float> data(new float[tensor.elements], std::default_delete<float[]>());
  const std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.rank);
  return mace::MaceTensor(shape, data, tensor.rank == 4 ? mace::DataFormat::NHWC : mace::DataFormat::NONE);
}

bool Classify(const modelbuild_tensor &image, const modelbuild_tensor &scores) {
  std::shared_ptr<mace::MaceEngine> engine;
  const mace::MaceEngineConfig config;
  if (mace::CreateMaceEngineFromProto(shapes_model_graph, shapes_model_graph_size, shapes_model_weights,
                                      shapes_model_weights_size, {image.name}, {scores.name}, config,
                                      &engine) != mace::MaceStatus::MACE_SUCCESS) {
    return false;
  }

  std::map<std::string, mace::MaceTensor> inputs{{image.name, Allocate(image)}};
  std::map<std::string, mace::MaceTensor> outputs{{scores.name, Allocate(scores)}};
  float *pixel = inputs[image.name].data<float>().get();
  for (int row = 0; row < image.shape[1]; ++row) {
    for (int column = 0; column < image.shape[2]; ++column) {
      const double ink = std::fmin(std::fmax(8.5 - std::hypot(row - 12, column - 12), 0), 1);
      *pixel++ = static_cast<float>(10 + 190 * ink) * shapes_model_preprocess_scale[0];
    }
  }
  if (engine->Run(inputs, &outputs) != mace::MaceStatus::MACE_SUCCESS) return false;

  const float *score = outputs[scores.name].data<float>().get();
  for (const char *shape : {"circle", "square", "triangle", "cross"}) std::printf("%s %.3f\n", shape, *score++);
  return true;
}

}  // namespace
#endif

int main() {
  std::printf("%zu bytes of graph, %zu of weights\n", shapes_model_graph_size, shapes_model_weights_size);
  Describe("input", shapes_model_inputs[0]);
  Describe("output", shapes_model_outputs[0]);
#ifdef WITH_MACE
  if (!Classify(shapes_model_inputs[0], shapes_model_outputs[0])) return 1;
#else
  std::printf("Build with `scons MACE=<folder>` to run it.\n");
#endif
  return 0;
}
