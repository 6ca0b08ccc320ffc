#include "formats/mnn/fields.h"

namespace runner::from_mnn {

DType dtype_of(mnn::ElementType type) {
  using enum mnn::ElementType;
  switch (type) {
    case Float32:
    case Float64:
    case Float16:
    case BFloat16: return DType::Float32;
    case Int16:
    case Int32:
    case Int64:
    case QuantisedInt32:
    case Bool: return DType::Int32;
    case Int8:
    case QuantisedInt8: return DType::Int8;
    case UInt8:
    case QuantisedUInt8: return DType::UInt8;
    case String: fail(Fault::Unsupported, "tensors of strings are not supported");
    default: fail(Fault::Unsupported, "element type {} is not supported", static_cast<int>(type));
  }
}

std::string type_name(const mnn::Op& op) {
  const std::string name = mnn::EnumNameOpType(op.type());
  return name.empty() ? format("op type {}", static_cast<int>(op.type())) : name;
}

}  // namespace runner::from_mnn
