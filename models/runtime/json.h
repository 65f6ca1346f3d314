// Reads JSON through RapidJSON. A value of the wrong kind is an error that names its file and key.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace kf {

class JsonFile;

// A value inside a JsonFile, which must outlive it. A missing member reads as null.
class Json {
 public:
  bool is_null() const;
  bool is_missing() const { return !value_; }
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  bool flag() const;
  bool flag(bool fallback) const { return is_null() ? fallback : flag(); }
  int64_t integer(int64_t least, int64_t most) const;
  double number() const;
  std::string_view text() const;

  // A string's text, or else a value without parts as JSON spells it.
  std::string spelling() const;

  // A member of an object, or of null.
  Json operator[](std::string_view key) const;

  // The elements of an array, or the members of an object. Null has none.
  size_t size() const;
  Json at(size_t index) const;

  // The name of this member, or of the nearest one around it.
  std::string_view key() const { return key_; }

  // Fails with `FILE: "key" <complaint>`.
  [[noreturn]] void refuse(const std::string& complaint) const;

 private:
  friend class JsonFile;
  Json(const JsonFile* file, const void* value, std::string_view key)
      : file_(file), value_(value), key_(key) {}

  const JsonFile* file_;
  const void* value_;
  std::string_view key_;
};

class JsonFile {
 public:
  explicit JsonFile(const std::string& path);
  JsonFile(const std::string& name, std::string_view text);
  ~JsonFile();

  const std::string& name() const { return name_; }
  Json root() const;
  Json operator[](std::string_view key) const { return root()[key]; }

 private:
  struct Document;
  std::string name_;
  std::unique_ptr<Document> document_;
};

}  // namespace kf
