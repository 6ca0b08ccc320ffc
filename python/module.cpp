// The module runner._core, which _core.pyi describes. Only the package's Python code calls it.
// It never waits while it holds the GIL, and none of the library's threads ever needs that.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include <cstdio>
#include <deque>
#include <mutex>
#include <set>

#include "core/base/error.h"
#include "core/base/system.h"
#include "formats/load.h"
#include "python/values.h"
#include "tasks/draw/draw.h"
#include "tasks/files/json.h"
#include "tasks/heads/describe.h"
#include "tasks/interface.h"

// Debian's static codecs are compiled for programs, and reach stderr in a way that a shared object can't. The linker
// points them to this copy.
extern "C" {
// NOLINTBEGIN(bugprone-reserved-identifier)
extern std::FILE* __real_stderr;
std::FILE* __wrap_stderr = __real_stderr;
// NOLINTEND(bugprone-reserved-identifier)
}

namespace runner::python {
namespace {

template <typename Action>
decltype(auto) without_gil(Action&& action) {
  const nb::gil_scoped_release released;
  return action();
}

/// Collects the library's warnings, each once, until Python issues them.
class Warnings {
 public:
  void add(const std::string& text) {
    constexpr std::size_t kMostRemembered = 1000;
    const std::scoped_lock lock(mutex_);
    if (seen_.size() == kMostRemembered) seen_.clear();
    if (seen_.insert(text).second) waiting_.push_back(text);
  }

  nb::list take() {
    std::unique_lock lock(mutex_);
    const std::vector<std::string> taken = std::exchange(waiting_, {});
    lock.unlock();
    nb::list texts;
    for (const std::string& text : taken) texts.append(to_text(text));
    return texts;
  }

 private:
  std::mutex mutex_;
  std::set<std::string> seen_;
  std::vector<std::string> waiting_;
};

/// An answer in forms that outlast its session.
struct Reply {
  std::string json;
  std::vector<NamedTensor> outputs, maps;
};

Tensor pixels_of(const Picture& picture) {
  const Index channels = picture.channels + (picture.alpha.empty() ? 0 : 1);
  const Tensor pixels({DType::UInt8, {picture.height, picture.width, channels}});
  for (Index i = 0; i < pixels.size(); ++i) {
    const Index pixel = i / channels, channel = i % channels;
    pixels.ints()[i] =
        channel == picture.channels ? picture.alpha[pixel] : picture.pixels[pixel * picture.channels + channel];
  }
  return pixels;
}

nb::dict to_dictionary(std::span<const NamedTensor> tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[to_text(name)] = to_array(tensor);
  return arrays;
}

nb::tuple to_tuple(const Reply& reply) {
  return nb::make_tuple(to_text(reply.json), to_dictionary(reply.outputs), to_dictionary(reply.maps));
}

nb::list describe(std::span<const Port> ports) {
  nb::list described;
  for (const auto& [name, declared] : ports) {
    nb::list shape;
    for (const Index extent : declared.shape.value_or(Shape())) {
      const std::size_t axis = shape.size();
      const bool is_named = axis < declared.axis_names.size() && !declared.axis_names[axis].empty();
      if (extent >= 0) {
        shape.append(extent);
      } else {
        shape.append(is_named ? nb::object(to_text(declared.axis_names[axis])) : nb::none());
      }
    }
    described.append(nb::make_tuple(to_text(name), to_text(to_string(declared.type)), shape));
  }
  return described;
}

struct OpenSession {
  OpenSession(const nb::bytes& source, bool in_memory, const nb::dict& keywords) {
    PredictorSettings settings = from_settings(keywords);
    settings.engine.warn = settings.loading.warn = [this](const std::string& text) { warnings.add(text); };
    draws = settings.answers.wants_picture;
    const std::span bytes(static_cast<const std::byte*>(source.data()), source.size());
    const std::string_view path(source.c_str(), source.size());
    without_gil([&] {
      predictor = in_memory ? std::make_unique<Predictor>(
                                  model_from_bytes({bytes.begin(), bytes.end()}, settings.loading), settings)
                            : std::make_unique<Predictor>(path, settings);
    });
    if (predictor->engine().device().info().kind == DeviceInfo::Kind::Software) {
      warnings.add("this is a software device, far slower than a GPU; 'runner doctor' says why no GPU is in use");
    }
  }
  ~OpenSession() {
    without_gil([&] {
      predictor.reset();
#ifdef __GLIBC__
      release_freed_memory();  // Each session's threads may get other heaps, and each heap would keep what was freed in
                               // it.
#endif
    });
  }

  nb::list run(const nb::list& names, const nb::list& feeds) const {
    std::vector<std::string> wanted;
    for (const nb::handle name : names) wanted.push_back(from_text(name));
    const std::vector<NamedTensor> inputs = from_arrays(feeds, true);
    nb::list arrays;
    for (const Tensor& output : without_gil([&] { return predictor->run(inputs, wanted); })) {
      arrays.append(to_array(output));
    }
    return arrays;
  }

  Reply reply_to(const Predictor::Result& result) const {
    const auto& [inference, answer] = result;
    Json record = Json::object();
    for (const OutputType& output : inference.signature.outputs) {
      record["outputs"].push_back(
          {{"name", output.name}, {"shape", output.type.shape}, {"dtype", to_string(output.declared)}});
    }
    record.update(answer_json(answer, predictor->labels()));
    Reply reply{json_line(record), inference.outputs};
    if (const auto& mask = answer.mask) {
      reply.maps.push_back({"mask", Tensor::of_ints({mask->height, mask->width}, mask->classes)});
    }
    for (const auto& [name, map] : {std::pair{"matte", &answer.matte}, {"depth", &answer.depth}}) {
      if (*map) reply.maps.push_back({name, Tensor::of_floats({(*map)->height, (*map)->width}, (*map)->values)});
    }
    if (draws) reply.maps.push_back({"picture", pixels_of(picture_of(inference, answer, {predictor->labels()}))});
    return reply;
  }

  Warnings warnings;
  bool draws = false;
  std::unique_ptr<Predictor> predictor;
};

struct OpenStream {
  OpenStream(std::shared_ptr<OpenSession> owner, std::optional<Index> count, std::optional<Index> batch,
             std::optional<Index> threads)
      : session(std::move(owner)) {
    without_gil([&] { stream.emplace(*session->predictor, count, batch, threads); });
  }
  ~OpenStream() {
    without_gil([&] { stream.reset(); });
  }

  void push(nb::handle item) {
    Predictor::Input input = from_input(item);
    const auto reply = std::make_shared<Reply>();
    const auto finish = [reply, owner = session.get()](const Predictor::Result& result) {
      *reply = owner->reply_to(result);
    };
    without_gil([&] { stream->push(std::move(input), finish); });
    replies.push_back(reply);
  }

  nb::list take(int patience_ms) {
    nb::list results;
    for (const auto& error : without_gil([&] { return stream->take(std::chrono::milliseconds(patience_ms)); })) {
      results.append(error ? to_exception(*error) : to_tuple(*replies.front()));
      replies.pop_front();
    }
    return results;
  }

  std::shared_ptr<OpenSession> session;
  std::optional<PredictionStream> stream;
  std::deque<std::shared_ptr<Reply>> replies;  ///< Of the items under way.
};

void raise_in_python(const std::exception_ptr& thrown, void* /*unused*/) {
  const auto raise = [](const Error& error) {
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise(error);
  } catch (const std::bad_alloc&) {
    raise(Error(Fault::DeviceFailed, "out of host memory"));
  } catch (const std::exception& error) {
    raise(Error(Fault::Internal, format("internal error: {}", error.what())));
  }
}

void define(nb::module_& module) {
  using namespace nb::literals;
  nb::set_leak_warnings(false);  // A session that is open at exit is no fault.
  nb::register_exception_translator(raise_in_python);
  module.attr("VERSION") = RUNNER_VERSION;

  nb::class_<OpenSession>(module, "Session")
      .def(nb::init<const nb::bytes&, bool, const nb::dict&>())
      .def("inputs", [](const OpenSession& self) { return describe(input_ports(self.predictor->model())); })
      .def("outputs",
           [](const OpenSession& self) {
             return describe(without_gil([&] { return output_ports(self.predictor->model()); }));
           })
      .def("metadata",
           [](const OpenSession& self) {
             const ModelSummary& summary = self.predictor->model().summary();
             nb::dict entries;
             for (const auto& [key, value] : summary.metadata) entries[to_text(key)] = to_text(value);
             return nb::make_tuple(to_text(summary.source_framework), to_text(summary.graph_name),
                                   to_text(summary.description), entries, to_text(summary.domain),
                                   to_text(summary.graph_description), summary.version);
           })
      .def("device",
           [](const OpenSession& self) {
             const Engine& engine = self.predictor->engine();
             return nb::make_tuple(to_text(engine.device().info().name), to_text(to_string(engine.target().precision)));
           })
      .def("statistics",
           [](const OpenSession& self) {
             const Device::Statistics counts =
                 without_gil([&] { return self.predictor->engine().device().statistics(); });
             return nb::make_tuple(counts.allocated_bytes, counts.created_pipelines);
           })
      .def("run", &OpenSession::run)
      .def("predict",
           [](const OpenSession& self, nb::handle item) {
             Predictor::Input input = from_input(item);
             return to_tuple(without_gil([&] { return self.reply_to(self.predictor->predict_any(std::move(input))); }));
           })
      .def("reset", [](const OpenSession& self) { without_gil([&] { self.predictor->reset(); }); })
      .def("take_warnings", [](OpenSession& self) { return self.warnings.take(); });

  nb::class_<OpenStream>(module, "Stream")
      .def(nb::init<std::shared_ptr<OpenSession>, std::optional<Index>, std::optional<Index>, std::optional<Index>>(),
           "session"_a, "count"_a.none(), "batch"_a.none(), "threads"_a.none())
      .def("has_room", [](const OpenStream& self) { return self.stream->has_room(); })
      .def("push", &OpenStream::push)
      .def("take", &OpenStream::take);
}

}  // namespace
}  // namespace runner::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  runner::python::define(module);
}
