// The same kernel as a C++ extension of one PyTorch version: `add` has a gradient, and `bare` none.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "add.c"

using at::Tensor;
using torch::autograd::AutogradContext, torch::autograd::variable_list;

static Tensor on_cpu(const Tensor& a, const Tensor& b, double scale) {
  TORCH_CHECK(a.dim() == 1 && a.sizes() == b.sizes(), "wrong shape");
  const Tensor left = a.contiguous(), right = b.contiguous();
  Tensor y = at::empty_like(left);
  add(left.const_data_ptr<float>(), right.const_data_ptr<float>(), scale,
      y.mutable_data_ptr<float>(), a.numel());
  return y;
}

static Tensor below_autograd(const Tensor& a, const Tensor& b, double scale) {
  static const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow("theirs::add", "").typed<decltype(on_cpu)>();
  at::AutoDispatchBelowADInplaceOrView below;
  return op.call(a, b, scale);
}

struct Add : torch::autograd::Function<Add> {
  static Tensor forward(AutogradContext* ctx, const Tensor& a, const Tensor& b, double scale) {
    ctx->saved_data["scale"] = scale;
    return below_autograd(a, b, scale);
  }

  static variable_list backward(AutogradContext* ctx, variable_list d_y) {
    return {d_y[0], d_y[0].mul(ctx->saved_data["scale"].toDouble()), Tensor()};
  }
};

TORCH_LIBRARY(theirs, library) {
  library.def("add(Tensor a, Tensor b, *, float scale=1.) -> Tensor");
  library.def("bare(Tensor a, Tensor b, *, float scale=1.) -> Tensor");
  library.impl("add", c10::kCPU, on_cpu);
  library.impl("bare", c10::kCPU, on_cpu);
  library.impl("add", c10::kAutograd, [](const Tensor& a, const Tensor& b, double scale) {
    const bool is_followed =
        (at::GradMode::is_enabled() && (a.requires_grad() || b.requires_grad())) ||
        a._fw_grad(0).defined() || b._fw_grad(0).defined();
    return is_followed ? Add::apply(a, b, scale) : below_autograd(a, b, scale);
  });
}
