#include "models/runtime/json.h"

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <charconv>

#include "models/runtime/error.h"
#include "models/runtime/file.h"

namespace kf {
namespace {

const rapidjson::Value& get(const void* value) {
  static const rapidjson::Value null;
  return value ? *static_cast<const rapidjson::Value*>(value) : null;
}

std::string_view view(const rapidjson::Value& text) {
  return {text.GetString(), text.GetStringLength()};
}

}  // namespace

bool Json::is_null() const { return get(value_).IsNull(); }
bool Json::is_string() const { return get(value_).IsString(); }
bool Json::is_array() const { return get(value_).IsArray(); }
bool Json::is_object() const { return get(value_).IsObject(); }

void Json::refuse(const std::string& complaint) const {
  fail("%s: %s %s", file_->name().c_str(), quoted(key_).c_str(),
       value_ ? complaint.c_str() : "is missing");
}

bool Json::flag() const {
  if (!get(value_).IsBool()) refuse("must be true or false");
  return get(value_).GetBool();
}

int64_t Json::integer(int64_t least, int64_t most) const {
  const auto& value = get(value_);
  if (!value.IsInt64() || value.GetInt64() < least || value.GetInt64() > most) {
    refuse("must be a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return value.GetInt64();
}

double Json::number() const {
  if (!get(value_).IsNumber()) refuse("must be a number");
  return get(value_).GetDouble();
}

std::string_view Json::text() const {
  if (!is_string()) refuse("must be a string");
  return view(get(value_));
}

std::string Json::spelling() const {
  if (is_array() || is_object()) refuse("must be a string, a number, true or false");
  if (is_null()) return "null";
  if (is_string()) return std::string(text());
  if (get(value_).IsBool()) return flag() ? "true" : "false";
  char digits[32];
  return {
      digits,
      std::to_chars(digits, digits + sizeof digits, number(), std::chars_format::general, 15).ptr};
}

Json Json::operator[](std::string_view key) const {
  if (is_null()) return {file_, nullptr, key};
  if (!is_object()) refuse("must be an object");
  for (const auto& member : get(value_).GetObject()) {
    if (view(member.name) == key) return {file_, &member.value, view(member.name)};
  }
  return {file_, nullptr, key};
}

size_t Json::size() const {
  if (is_null()) return 0;
  if (is_object()) return get(value_).MemberCount();
  if (!is_array()) refuse("must be an array or an object");
  return get(value_).Size();
}

Json Json::at(size_t index) const {
  if (index >= size()) refuse("has too few elements");
  if (is_array()) return {file_, get(value_).Begin() + index, key_};
  const auto& member = get(value_).MemberBegin()[index];
  return {file_, &member.value, view(member.name)};
}

struct JsonFile::Document : rapidjson::Document {};

JsonFile::JsonFile(const std::string& path) : JsonFile(path, MappedFile(path).bytes()) {}

JsonFile::JsonFile(const std::string& name, std::string_view text)
    : name_(name), document_(std::make_unique<Document>()) {
  // The iterative parser takes any depth. Python writes NaN and Infinity. A BOM is skipped.
  using namespace rapidjson;
  constexpr unsigned kFlags =
      kParseIterativeFlag | kParseNanAndInfFlag | kParseValidateEncodingFlag;
  if (document_->Parse<kFlags>(text.empty() ? "" : text.data(), text.size()).HasParseError()) {
    fail("%s is not valid JSON at byte %zu: %s", name.c_str(), document_->GetErrorOffset(),
         GetParseError_En(document_->GetParseError()));
  }
  if (!document_->IsObject()) fail("%s must hold a JSON object", name.c_str());
}

JsonFile::~JsonFile() = default;

Json JsonFile::root() const {
  return {this, static_cast<const rapidjson::Value*>(document_.get()), ""};
}

}  // namespace kf
