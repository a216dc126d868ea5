// From a photo to detections: OpenCV reads the photo and runs the network; foveal does the rest.
//
//   detect yolox_nano.onnx yolox 416 photo.jpg

#include <foveal/yolo.h>

#include <cstdio>
#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace yolo = foveal::yolo;

/// Any 8-bit cv::Mat, a region of a larger one included, without a copy.
foveal::ConstView view_of_image(const cv::Mat& image) {
  return foveal::view(image.ptr<uint8_t>(), {image.rows, image.cols, image.channels()},
                      {static_cast<int64_t>(image.step), image.channels(), 1});
}

foveal::ConstView view_of_blob(const cv::Mat& blob) {
  foveal::Dims shape;
  for (int axis = 0; axis < blob.dims; ++axis) shape.push_back(blob.size[axis]);
  return foveal::view(blob.ptr<float>(), shape);
}

yolo::Detections detect(cv::dnn::Net& network, const yolo::Preset& preset, const cv::Mat& photo) {
  const foveal::Context context;
  yolo::Preprocessed input = yolo::preprocess(context, view_of_image(photo), preset,
                                              {.channel_order = yolo::ChannelOrder::Bgr});

  const std::vector<int> shape(input.batch.shape().begin(), input.batch.shape().end());
  network.setInput(cv::Mat(shape, CV_32F, input.batch.elements<float>().data()));
  const cv::Mat output = network.forward();

  return yolo::postprocess(context, view_of_blob(output), preset, input.letterboxes).front();
}

void print(const yolo::Detections& found) {
  std::puts("class score x1 y1 x2 y2");
  for (int64_t i = 0; i < found.size(); ++i) {
    const auto box = found.boxes.elements<float>().subspan(4 * i, 4);
    std::printf("%d %.3f %.1f %.1f %.1f %.1f\n",
                static_cast<int>(found.classes.elements<int64_t>()[i]),
                found.scores.elements<float>()[i], box[0], box[1], box[2], box[3]);
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 5) {
    std::fputs("usage: detect MODEL.onnx PRESET SIZE PHOTO\n", stderr);
    return 2;
  }
  try {
    const yolo::Preset preset = yolo::preset(arguments[2], std::stoi(arguments[3]));
    const cv::Mat photo = cv::imread(arguments[4]);
    if (photo.empty()) throw std::runtime_error(std::string("cannot read ") + arguments[4]);
    cv::dnn::Net network = cv::dnn::readNetFromONNX(arguments[1]);
    print(detect(network, preset, photo));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "detect: %s\n", error.what());
    return 1;
  }
  return 0;
}
