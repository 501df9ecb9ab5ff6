// Compiled against the TensorFlow wheel's own headers: compares tfptr's layouts with the real
// types, and reads objects made in Python as those types.
#include "binding/tensorflow.h"

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/eager/c_api_experimental.h"
#include "tensorflow/cc/ops/data_flow_ops.h"
#include "tensorflow/core/framework/tracking_allocator.h"

#include <cstddef>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace tensorflow {
class Device;
class TensorHandle;
} // namespace tensorflow

using Attrs = tensorflow::ops::PaddingFIFOQueue::Attrs;
using DeviceVector = std::vector<tensorflow::Device *>;
using Feed = std::pair<tensorflow::TensorHandle *, TF_Output>;
using FeedVector = std::vector<Feed>;
using WrappedAllocator = std::pair<tensorflow::Allocator *, tensorflow::TrackingAllocator *>;

#define SAME_SIZE(ours, real)                                                                      \
    static_assert(sizeof(ours) == sizeof(real) && alignof(ours) == alignof(real), #real)
#define SAME_FIELD(ours, real, field)                                                              \
    static_assert(offsetof(ours, field) == offsetof(real, field) &&                                \
                      sizeof(ours::field) == sizeof(real::field),                                  \
                  #real "::" #field)

SAME_SIZE(tfp_buffer, TF_Buffer);
SAME_FIELD(tfp_buffer, TF_Buffer, data);
SAME_FIELD(tfp_buffer, TF_Buffer, length);
SAME_FIELD(tfp_buffer, TF_Buffer, data_deallocator);
SAME_SIZE(tfp_output, TF_Output);
SAME_FIELD(tfp_output, TF_Output, oper);
SAME_FIELD(tfp_output, TF_Output, index);
SAME_SIZE(tfp_feed, Feed);
SAME_FIELD(tfp_feed, Feed, first);
SAME_FIELD(tfp_feed, Feed, second);
SAME_SIZE(tfp_wrapped_allocator, WrappedAllocator);
SAME_FIELD(tfp_wrapped_allocator, WrappedAllocator, first);
SAME_FIELD(tfp_wrapped_allocator, WrappedAllocator, second);
SAME_SIZE(tfp_queue_attrs, Attrs);
SAME_FIELD(tfp_queue_attrs, Attrs, shapes_);
SAME_FIELD(tfp_queue_attrs, Attrs, capacity_);
SAME_FIELD(tfp_queue_attrs, Attrs, container_);
SAME_FIELD(tfp_queue_attrs, Attrs, shared_name_);
SAME_SIZE(tfp_alloc_record, tensorflow::AllocRecord);
SAME_FIELD(tfp_alloc_record, tensorflow::AllocRecord, alloc_bytes);
SAME_FIELD(tfp_alloc_record, tensorflow::AllocRecord, alloc_micros);
SAME_SIZE(tfp_shape, tensorflow::PartialTensorShape);
SAME_SIZE(tfp_vector, DeviceVector);
SAME_SIZE(tfp_vector, FeedVector);
static_assert(sizeof(TF_TString) == 24 && TF_STRING == 7);

// Each entry of the function table passes its arguments as the real declaration does.
template <class T> constexpr int passing() {
    if constexpr (std::is_void_v<T> || std::is_pointer_v<T>)
        return std::is_void_v<T> ? 0 : -1;
    else
        return sizeof(T) + 100 * std::is_floating_point_v<T>;
}
template <class R, class... A> constexpr auto signature(R (*)(A...)) {
    return std::integer_sequence<int, passing<R>(), passing<A>()...>();
}
#define FUNCTION(name)                                                                             \
    static_assert(                                                                                 \
        std::is_same_v<decltype(signature(tfp_py_tf_api().name)), decltype(signature(name))>,      \
        #name);
FUNCTIONS
TFE_TensorHandle *(*const overloaded)(const TF_Tensor *, TF_Status *) = TFE_NewTensorHandle;

static const char *answer(const std::string &text) {
    static std::string kept;
    return (kept = text).c_str();
}

static std::string number(const void *pointer) {
    return std::to_string(reinterpret_cast<uintptr_t>(pointer));
}

extern "C" {

const char *read_devices(const DeviceVector *devices) {
    std::string text;
    for (const tensorflow::Device *device : DeviceVector(*devices))
        text += number(device) + " ";
    return answer(devices->capacity() >= devices->size() ? text : "too small a capacity");
}

const char *read_feeds(const FeedVector *feeds) {
    std::string text;
    TF_Status *status = TF_NewStatus();
    for (const auto &[handle, output] : *feeds) {
        auto *eager = reinterpret_cast<TFE_TensorHandle *>(handle);
        text += std::to_string(TFE_TensorHandleNumElements(eager, status)) + " for " +
                TF_OperationName(output.oper) + ":" + std::to_string(output.index) + ";";
    }
    TF_DeleteStatus(status);
    return answer(text);
}

const char *read_attrs(const Attrs *attrs) {
    std::string text;
    for (const tensorflow::PartialTensorShape &shape : attrs->shapes_)
        text += shape.DebugString() + std::to_string(shape.num_elements()) + " ";
    return answer(text + std::to_string(attrs->capacity_) + " " + std::string(attrs->container_) +
                  "/" + std::string(attrs->shared_name_));
}

const char *read_buffer(TF_Buffer *buffer) {
    TF_Buffer copy = TF_GetBuffer(buffer);
    return answer(std::string(static_cast<const char *>(copy.data), copy.length));
}

const char *read_wrapped(const WrappedAllocator *pair) {
    return answer(number(pair->first) + " " + number(pair->second));
}
}
