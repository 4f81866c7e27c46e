// A PrivateUse1 device whose memory is the host's.
//
// Tensors on it carry the real dispatch keys, so registrations behave as they do on a chip. Allocation, views and
// copies are implemented here, and every other operator falls back to its CPU kernel. It is C++ because torch's Python
// interface for devices has no allocator, without which `deepcopy` and `torch.save` crash.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <chrono>

namespace {

using at::IntArrayRef;
using at::Tensor;
using std::optional;

constexpr auto kType = c10::DeviceType::PrivateUse1;
const c10::Device kDevice(kType, 0);
const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

struct HostAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = c10::alloc_cpu(bytes);
    return {memory, memory, &c10::free_cpu, kDevice};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &c10::free_cpu; }
  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }
};
HostAllocator allocator;
REGISTER_ALLOCATOR(kType, &allocator)

// One device with one stream, on which all work is done by the time that a call returns.
// Torch's NoOpDeviceGuardImpl would be a shorter base, but it is final in torch 2.9.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  c10::Device getDevice() const override { return kDevice; }
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, kDevice); }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream) const noexcept override { return getStream(kDevice); }
  bool queryStream(const c10::Stream&) const override { return true; }
  void synchronizeStream(const c10::Stream&) const override {}
  void synchronizeDevice(c10::DeviceIndex) const override {}

  // An event is the time at which it was recorded.
  using Clock = std::chrono::steady_clock;
  static Clock::time_point* time_of(void* event) { return static_cast<Clock::time_point*>(event); }
  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    delete time_of(std::exchange(*event, new Clock::time_point(Clock::now())));
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete time_of(event); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(*time_of(end) - *time_of(start)).count();
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return at::detail::createCPUGenerator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    at::native::resize_bytes_cpu(storage.unsafeGetStorageImpl(), bytes);
  }
};
const bool kHooksRegistered = (at::RegisterPrivateUse1HooksInterface(new Hooks), true);

// The same memory, as a CPU tensor.
Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  const auto keep_alive = [storage = tensor.storage()](void*) {};
  const auto options = tensor.options().device(at::kCPU);
  Tensor alias = at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), keep_alive, options);
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

Tensor allocate(IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout>, optional<at::Device>,
                optional<bool>, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, c10::dtype_or_default(dtype), format);
}

Tensor allocate_strided(IntArrayRef sizes, IntArrayRef strides, optional<at::ScalarType> dtype, optional<at::Layout>,
                        optional<at::Device>, optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys, c10::dtype_or_default(dtype));
}

const Tensor& resize(const Tensor& tensor, IntArrayRef sizes, optional<at::MemoryFormat> format) {
  auto* resized = at::native::resize_impl_cpu_(tensor.unsafeGetTensorImpl(), sizes, std::nullopt);
  if (format) resized->empty_tensor_restride(*format);
  return tensor;
}

Tensor copy_from(const Tensor& source, const Tensor& destination, bool /*non_blocking*/) {
  at::assert_no_partial_overlap(destination, source);  // their aliases have a storage each, which hides it
  on_host(destination).copy_(on_host(source));
  return destination;
}

Tensor copy_and_resize(const Tensor& source, const Tensor& destination) {
  if (destination.sizes() != source.sizes()) destination.resize_(source.sizes());
  return copy_from(source, destination, false);
}

// The fallback's own copies, which an override of `_to_copy` should not count among a model's calls.
std::vector<Tensor> copy_to_host(at::TensorList tensors) {
  std::vector<Tensor> copies;
  for (const Tensor& tensor : tensors) {
    const bool is_ours = tensor.is_privateuseone() && tensor.has_storage() && tensor.numel();
    copies.push_back(is_ours ? on_host(tensor).clone() : tensor.cpu());
  }
  return copies;
}

at::Scalar read_scalar(const Tensor& tensor) { return on_host(tensor).item(); }

// The fallback computes on copies, which never overlap.
void refuse_overlap(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values) {
  for (size_t index = 0; index < values.size(); ++index) {
    const auto* alias = schema.arguments()[index].alias_info();
    if (!alias || !alias->isWrite() || !values[index].isTensor()) continue;
    for (const auto& value : values) {
      if (value.isTensor() && value.toTensor().has_storage()) {
        at::assert_no_partial_overlap(values[index].toTensor(), value.toTensor());
      }
    }
  }
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  if (op.hasTag(at::Tag::pointwise)) refuse_overlap(schema, torch::jit::last(stack, schema.arguments().size()));
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

TORCH_LIBRARY(stand_in, library) { library.def("on_host(Tensor(a) self) -> Tensor(a)", on_host); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", allocate);
  library.impl("empty_strided", allocate_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("_to_cpu", copy_to_host);
  library.impl("_local_scalar_dense", read_scalar);
  library.impl("record_stream", [](Tensor&, c10::Stream) {});
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("unfold", at::native::unfold);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("view_as_real", at::native::view_as_real);
  library.impl("view_as_complex", at::native::view_as_complex);
  library.impl("set_.source_Tensor", at::native::set_tensor_);
  library.impl("set_.source_Storage", static_cast<Tensor& (*)(Tensor&, at::Storage)>(at::native::set_));
  library.impl("set_.source_Storage_storage_offset", at::native::set_storage_cpu_);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

}  // namespace
