// Prints the text in a photo: stb reads the file, onnxruntime runs PP-OCR's two networks, and
// foveal does the rest.
//
//   read_page detector.onnx recogniser.onnx photo.png

#include <foveal/ocr.h>
#include <onnxruntime_cxx_api.h>
#include <stb_image.h>

#include <iostream>
#include <memory>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace ocr = foveal::ocr;

constexpr float kMinConfidence = 0.5F;

Ort::Value run(Ort::Session& network, foveal::Tensor batch) {
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const std::span<float> values = batch.elements<float>();
  const Ort::Value input =
      Ort::Value::CreateTensor(host, values.data(), values.size(), batch.shape().begin(), 4);
  const std::string names[]{network.GetInputNames()[0], network.GetOutputNames()[0]};
  const char* const input_name = names[0].c_str();
  const char* const output_name = names[1].c_str();
  return std::move(network.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1)[0]);
}

foveal::ConstView view_of(const Ort::Value& tensor) {
  foveal::Dims shape;
  for (const int64_t side : tensor.GetTensorTypeAndShapeInfo().GetShape()) shape.push_back(side);
  return foveal::view(tensor.GetTensorData<float>(), shape);
}

/// The text of each class: the blank, those in the model's metadata, and a space.
std::vector<std::string> characters_of(const Ort::Session& recogniser) {
  const auto listed = recogniser.GetModelMetadata().LookupCustomMetadataMapAllocated(
      "character", Ort::AllocatorWithDefaultOptions());
  if (!listed) throw std::runtime_error("the recogniser's metadata must list its characters");
  std::vector<std::string> characters{""};
  std::istringstream lines(listed.get());
  for (std::string line; std::getline(lines, line);) characters.push_back(line);
  characters.emplace_back(" ");
  return characters;
}

/// foveal ignores alpha. On grey, black and white text both show.
void put_on_grey(std::span<uint8_t> rgba) {
  for (size_t pixel = 0; pixel < rgba.size(); pixel += 4) {
    const int alpha = rgba[pixel + 3];
    for (uint8_t& level : rgba.subspan(pixel, 3))
      level = static_cast<uint8_t>((level * alpha + 128 * (255 - alpha)) / 255);
  }
}

void read_page(Ort::Session& detector, Ort::Session& recogniser, const foveal::ConstView& photo) {
  const foveal::Context context;
  const std::vector<std::string> characters = characters_of(recogniser);
  const ocr::Preprocessed input = ocr::preprocess(context, photo);
  const Ort::Value map = run(detector, input.batch);
  const ocr::Lines lines = ocr::find_lines(context, view_of(map), input.letterboxes[0]);

  // On a CPU, a line at a time is about as fast as batches, and needs no sorting by length.
  for (int64_t i = 0; i < lines.size(); ++i) {
    const ocr::Crops crop = ocr::crop_lines(context, photo, lines.boxes.rows(i, i + 1));
    const Ort::Value scores = run(recogniser, crop.batch);
    const ocr::Decoded line = ocr::ctc_decode(context, view_of(scores), {.sums_to_one = true});
    if (line.confidences.elements<float>()[0] < kMinConfidence) continue;
    for (const int64_t token : line.tokens.values.elements<int64_t>())
      std::cout << characters.at(token);
    std::cout << '\n';
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4) {
    std::cerr << "usage: read_page DETECTOR.onnx RECOGNISER.onnx PHOTO\n";
    return 2;
  }
  try {
    int width = 0;
    int height = 0;
    const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
        stbi_load(arguments[3], &width, &height, nullptr, 4), stbi_image_free);
    if (!pixels) throw std::runtime_error(std::string("cannot read ") + arguments[3]);
    put_on_grey({pixels.get(), size_t{4} * width * height});
    const Ort::Env environment;
    Ort::Session detector(environment, arguments[1], Ort::SessionOptions());
    Ort::Session recogniser(environment, arguments[2], Ort::SessionOptions());
    read_page(detector, recogniser, foveal::view(pixels.get(), {height, width, 4}));
  } catch (const std::exception& error) {
    std::cerr << "read_page: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
