// Runs the file of export_detector.py on a sweep, with onnxruntime and foveal's plug-in alone:
//   detect_sweep second.onnx sweep.bin
// The sweep is in KITTI's format: x, y, z and intensity in float32. Each line that is printed has a
// class, a score, and a box as x, y, z, dx, dy, dz and yaw.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <vector>

namespace {

constexpr int64_t kColumns = 4;
constexpr size_t kBoxFields = 7;

std::vector<float> read_sweep(const std::filesystem::path& path) {
  const auto bytes = std::filesystem::file_size(path);
  if (bytes % (kColumns * sizeof(float)) != 0) {
    throw std::runtime_error(path.string() + " must hold rows of 4 floats");
  }
  std::vector<float> points(bytes / sizeof(float));
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(points.data()), static_cast<std::streamsize>(bytes))) {
    throw std::runtime_error("cannot read " + path.string());
  }
  return points;
}

void detect(const char* model, const char* sweep) {
  const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(FOVEAL_PLUGIN);
  Ort::Session session(environment, model, options);

  std::vector<float> points = read_sweep(sweep);
  const std::array shape{static_cast<int64_t>(points.size()) / kColumns, kColumns};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value input =
      Ort::Value::CreateTensor(host, points.data(), points.size(), shape.data(), shape.size());
  const std::array input_names{"points"};
  const std::array output_names{"boxes", "scores", "classes"};
  const std::vector<Ort::Value> outputs = session.Run(Ort::RunOptions(), input_names.data(), &input,
                                                      1, output_names.data(), output_names.size());

  const auto* boxes = outputs[0].GetTensorData<float>();
  const auto* scores = outputs[1].GetTensorData<float>();
  const auto* classes = outputs[2].GetTensorData<int64_t>();
  const size_t count = outputs[1].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) {
    std::printf("%d %.4f", static_cast<int>(classes[i]), scores[i]);
    for (size_t field = 0; field < kBoxFields; ++field) {
      std::printf(" %.4f", boxes[i * kBoxFields + field]);
    }
    std::printf("\n");
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) {
    std::fprintf(stderr, "usage: detect_sweep MODEL SWEEP\n");
    return 2;
  }
  try {
    detect(arguments[1], arguments[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "detect_sweep: %s\n", error.what());
    return 1;
  }
}
