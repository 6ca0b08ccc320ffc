#include "tasks/input/presets.h"

namespace runner {

const std::map<std::string, Preset>& presets() {
  static const std::map<std::string, Preset> table = [] {
    const std::vector mean{0.485, 0.456, 0.406}, deviation{0.229, 0.224, 0.225};  // ImageNet's.
    const PictureSettings yolo{.fit = "letterbox", .filter = "linear", .color = "rgb", .border = 114, .mean = {0}};
    const PictureSettings stretched{.fit = "stretch", .filter = "linear", .color = "rgb", .mean = {0}};
    const PictureSettings nanodet{.fit = "stretch",
                                  .filter = "linear",
                                  .color = "bgr",
                                  .pixel_mean = {103.53, 116.28, 123.675},
                                  .pixel_scale = {0.017429, 0.017507, 0.017125}};
    return std::map<std::string, Preset>{
        {"imagenet",
         {{.fit = "crop",
           .filter = "bilinear",
           .color = "rgb",
           .crop_fraction = 0.875,
           .mean = mean,
           .deviation = deviation}}},
        {"inception",
         {{.fit = "crop",
           .filter = "bilinear",
           .color = "rgb",
           .crop_fraction = 0.875,
           .mean = {0.5},
           .deviation = {0.5}}}},
        {"clip",
         {{.fit = "crop",
           .filter = "bicubic",
           .color = "rgb",
           .crop_fraction = 1,
           .mean = {0.48145466, 0.4578275, 0.40821073},
           .deviation = {0.26862954, 0.26130258, 0.27577711}}}},
        {"caffe", {{.fit = "stretch", .filter = "linear", .color = "bgr", .pixel_mean = {103.939, 116.779, 123.68}}}},
        {"unit", {{.fit = "stretch", .filter = "bilinear", .color = "rgb", .mean = {0}}}},
        {"pixels", {{.fit = "stretch", .filter = "bilinear", .color = "rgb", .pixel_mean = {0}}}},

        {"yolo", {yolo}},
        {"yolo-pose", {yolo, "detect", {{"keypoints", "17x3"}}}},
        {"yolo-obb", {yolo, "detect", {{"angle", "true"}}}},
        {"rt-detr",
         {stretched,
          "detect",
          {{"boxes", "centres"}, {"units", "fractions"}, {"objectness", "false"}, {"suppress", "false"}}}},
        {"detr",
         {{.fit = "stretch", .filter = "bilinear", .color = "rgb", .mean = mean, .deviation = deviation},
          "detect",
          {{"boxes", "centres"},
           {"units", "fractions"},
           {"scores", "softmax"},
           {"background", "last"},
           {"suppress", "false"}}}},
        {"yolox",
         {{.fit = "pad", .filter = "linear", .color = "bgr", .border = 114, .pixel_mean = {0}},
          "detect",
          {{"boxes", "cells"}}}},
        {"yolo-fastest-v2",
         {{.fit = "stretch", .filter = "linear", .color = "bgr", .mean = {0}},
          "detect",
          {{"boxes", "anchors"},
           {"shared_classes", "true"},
           {"anchors", "12.64,19.39,37.88,51.48,55.71,138.31,126.91,78.23,131.57,214.55,279.92,258.87"}}}},
        {"ultraface",
         {{.fit = "stretch", .filter = "linear", .color = "rgb", .pixel_mean = {127}, .pixel_scale = {1.0 / 128}},
          "detect",
          {{"priors", "10,16,24/32,48/64,96/128,192,256"}, {"background", "first"}}}},
        {"scrfd",
         {{.fit = "pad",
           .filter = "linear",
           .color = "rgb",
           .border = 0,
           .pixel_mean = {127.5},
           .pixel_scale = {1.0 / 128}},
          "detect",
          {{"boxes", "distances"}, {"cell_centre", "0"}}}},
        {"nanodet", {nanodet, "detect", {{"boxes", "distances"}, {"bins", "8"}, {"cell_centre", "0.5"}}}},
        {"nanodet-plus",
         {nanodet, "detect", {{"boxes", "distances"}, {"bins", "8"}, {"cell_centre", "0"}, {"scores_first", "true"}}}},

        {"ppocr-det",
         {{.fit = "stretch",
           .filter = "linear",
           .color = "bgr",
           .mean = mean,
           .deviation = deviation,
           .multiple = 32,
           .min_side = 64,
           .max_side = 2000},
          "text"}},
        {"ppocr-rec",
         {{.size = "?x48",
           .fit = "pad",
           .filter = "linear",
           .color = "bgr",
           .border = 127.5,
           .mean = {0.5},
           .deviation = {0.5},
           .multiple = 80,
           .min_side = 320},
          "text"}},
    };
  }();
  return table;
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const auto& preset : presets()) names.push_back(preset.first);
  return names;
}

}  // namespace runner
